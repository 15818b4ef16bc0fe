//! The agent on this machine. It runs from memory and talks over a socket of its own, so that the
//! workload inherits prof's terminal, descriptors and process group.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, anyhow};
use rustix::fs::{MemfdFlags, Mode, fchmod, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};

use super::ConnectOptions;
use super::done::Done;
use super::pipe::{Carrier, Pipe, Transcript};
use crate::agents::{self, Binary};

pub fn start(given: Option<&Binary>, options: &ConnectOptions) -> Result<Pipe> {
    let agent = given.unwrap_or(agents::native());
    if !agent.runs_on(agents::native().arch) {
        return Err(agents::refusal(agents::native().arch.name(), given));
    }
    let (ours, theirs) = UnixStream::pair().context("cannot make a socket for the agent")?;
    fcntl_setfd(&theirs, FdFlags::empty())?;
    let run = |program: &Path| {
        Command::new(program).arg0("prof-agent").arg("--fd").arg(theirs.as_raw_fd().to_string()).spawn()
    };
    let child = from_memory(agent, run).or_else(|in_memory| {
        let folder = options.target_tmp_dir.as_ref().map_or_else(env::temp_dir, PathBuf::from);
        from_file(agent, &folder, run).map_err(|in_file| {
            anyhow!(
                "the agent runs neither from memory ({in_memory}) nor from {} ({in_file}). Name a folder that allows \
                 programs with --target-tmp-dir",
                folder.display()
            )
        })
    })?;
    let local = Local { exited: Done::exit_of(&child, || false), child };
    Ok(Pipe::new(ours, local, Transcript::default(), "a child process".into()))
}

fn from_memory(agent: &Binary, run: impl Fn(&Path) -> io::Result<Child>) -> io::Result<Child> {
    // Linux 6.3 added the flag: later kernels may demand it, and earlier ones reject it.
    let memory = memfd_create("prof-agent", MemfdFlags::CLOEXEC | MemfdFlags::EXEC)
        .or_else(|_| memfd_create("prof-agent", MemfdFlags::CLOEXEC))?;
    let mut memory = File::from(memory);
    memory.write_all(&agent.bytes)?;
    run(Path::new(&format!("/proc/self/fd/{}", memory.as_raw_fd())))
}

/// For kernels that forbid programs in memory. The file is gone as soon as it runs.
fn from_file(agent: &Binary, folder: &Path, run: impl Fn(&Path) -> io::Result<Child>) -> io::Result<Child> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().prefix("prof-agent-").tempfile_in(folder)?;
    file.write_all(&agent.bytes)?;
    fchmod(&file, Mode::RWXU)?;
    run(&file.into_temp_path())
}

struct Local {
    exited: Done,
    child: Child,
}

impl Carrier for Local {
    /// An agent that lingers is left alone: it may still be letting go of a workload.
    fn finish(&mut self, grace: Duration) -> Option<String> {
        self.exited.within(grace);
        let status = self.child.try_wait().ok()??;
        (!status.success()).then(|| format!("the agent ended with {status}"))
    }
}
