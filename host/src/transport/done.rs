//! Waiting for a thread or a child with a deadline, and without polling.

use std::process::Child;
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

/// The end of a thread's work.
pub struct Done(Mutex<mpsc::Receiver<()>>);

impl Done {
    pub fn spawn(work: impl FnOnce() + Send + 'static) -> Self {
        let (working, done) = mpsc::channel();
        thread::spawn(move || {
            work();
            drop(working);
        });
        Done(Mutex::new(done))
    }

    /// The exit of `child`, which stays to be reaped, so that its id is not reused meanwhile.
    /// Each time it is stopped `resume` is called, until that returns false.
    pub fn exit_of(child: &Child, mut resume: impl FnMut() -> bool + Send + 'static) -> Self {
        let pid = Pid::from_child(child);
        let wait = move |also| {
            retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | also))
        };
        Done::spawn(move || {
            while matches!(wait(WaitIdOptions::STOPPED), Ok(Some(status)) if status.stopped()) && resume() {}
            let _ = wait(WaitIdOptions::empty());
        })
    }

    pub fn within(&self, deadline: Duration) -> bool {
        self.0.lock().is_ok_and(|done| done.recv_timeout(deadline) == Err(mpsc::RecvTimeoutError::Disconnected))
    }
}

/// The result of `work`, unless it takes longer than `deadline`. It is then left to run on.
pub fn within<T: Send + 'static>(deadline: Duration, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, result) = mpsc::channel();
    thread::spawn(move || sender.send(work()));
    result.recv_timeout(deadline).ok()
}
