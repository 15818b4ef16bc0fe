//! Joins prof's stdin, stdout and stderr to a remote workload's.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use indicatif::ProgressBar;
use prof_protocol::link::{HostLink, Stream};
use rustix::event::{PollFd, PollFlags, poll};

const WINDOW_BYTES: usize = 512 << 10;

/// Returns the threads that end once all output has been written. `status` is cleared by the
/// first output to the terminal, which it would otherwise overwrite.
pub fn relay(link: &HostLink, status: &ProgressBar) -> io::Result<Vec<JoinHandle<()>>> {
    let own = |fd: BorrowedFd| fd.try_clone_to_owned().map(|fd| Patient(fd.into()));
    let (mut stdin, mut to_target) = (own(io::stdin().as_fd())?, link.writer(Stream::Stdin, WINDOW_BYTES));
    thread::Builder::new().name("stdin".into()).spawn(move || io::copy(&mut stdin, &mut to_target))?;
    let outputs = [(Stream::Stdout, own(io::stdout().as_fd())?), (Stream::Stderr, own(io::stderr().as_fd())?)];
    let start = |(stream, mut output): (Stream, Patient)| {
        let (mut from_target, status) = (link.reader(stream), status.clone());
        thread::Builder::new().name("output".into()).spawn(move || {
            let mut buffer = vec![0; 128 << 10];
            let on_terminal = output.0.is_terminal();
            while let Ok(count @ 1..) = from_target.read(&mut buffer) {
                if on_terminal && !status.is_finished() {
                    status.finish_and_clear();
                }
                if output.write_all(&buffer[..count]).is_err() {
                    return;
                }
            }
        })
    };
    outputs.into_iter().map(start).collect()
}

/// A descriptor shared with other programs, which may have made it non-blocking.
struct Patient(File);

impl Patient {
    fn wait_for(&self, readiness: PollFlags) -> io::Result<()> {
        Ok(poll(&mut [PollFd::new(&self.0, readiness)], None).map(drop)?)
    }
}

impl Read for Patient {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.wait_for(PollFlags::IN)?;
        // Reading the terminal from the background would stop prof.
        while rustix::termios::tcgetpgrp(&self.0).is_ok_and(|owner| owner != rustix::process::getpgrp()) {
            thread::sleep(Duration::from_millis(200));
            self.wait_for(PollFlags::IN)?;
        }
        self.0.read(into)
    }
}

impl Write for Patient {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.wait_for(PollFlags::OUT)?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
