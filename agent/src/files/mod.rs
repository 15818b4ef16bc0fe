//! Offers the files of sampled modules to the host, sends those that it wants, and takes pushed ones.
//!
//! All of it happens on a thread of its own, so that sampling never waits for a disk or the link.

mod jit;
mod kernel_files;
mod push;
mod root;
mod search;
mod sender;
mod source;
mod worker;

use std::fs::File;
use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread;

use prof_elf::Bytes;
use prof_protocol::files::{FileReply, FileRequest};
use prof_protocol::link::AgentLink;
use prof_protocol::{AgentMessage, Module};

pub use jit::JitProcess;
use push::RunFolder;
pub use source::Stamp;
use worker::Worker;

/// Where the agent has a module's content.
#[derive(Clone)]
pub enum Content {
    Elf {
        file: Arc<File>,
        /// The process's root, where it is not the agent's.
        root: Option<Arc<File>>,
    },
    /// The vDSO.
    Memory(Bytes),
    /// The kernel or one of its modules.
    Kernel,
    Jit(Arc<JitProcess>),
    Missing,
}

enum Task {
    Offer(Module, Content),
    Request(FileRequest),
    NoMoreOffers,
}

#[derive(Clone)]
pub struct Service {
    tasks: Sender<Task>,
    run_folder: Arc<Mutex<Option<RunFolder>>>,
}

impl Service {
    pub fn start(link: AgentLink) -> Service {
        let (tasks, queue) = mpsc::channel();
        let run_folder = Arc::default();
        let worker = Worker::new(link.clone(), queue, Arc::clone(&run_folder));
        if thread::Builder::new().name("files".into()).spawn(move || worker.run()).is_err() {
            // Samples are still worth having, and the host must not wait for offers.
            link.send(AgentMessage::Files(FileReply::AllOffered));
        }
        Service { tasks, run_folder }
    }

    /// Call this once for a module, when it first appears in a stack.
    pub fn offer(&self, module: Module, content: Content) {
        let _ = self.tasks.send(Task::Offer(module, content));
    }

    pub fn request(&self, request: FileRequest) {
        let _ = self.tasks.send(Task::Request(request));
    }

    /// The last sample is taken, so files no longer give way to the workload.
    pub fn no_more_offers(&self) {
        let _ = self.tasks.send(Task::NoMoreOffers);
    }

    pub fn run_folder(&self) -> Option<PathBuf> {
        Some(self.run_folder.lock().ok()?.as_ref()?.path().to_owned())
    }

    /// Removes what was pushed, once no process of the workload is left to need it. If the
    /// workload wrote files there, they stay, and the answer tells the user where.
    pub fn remove_pushed(&self) -> Option<String> {
        self.run_folder.lock().ok()?.take()?.remove()
    }
}
