//! Carries a remote workload's stdin, stdout and stderr over the link.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::thread;

use prof_protocol::link::{AgentLink, Stream, StreamWriter};
use rustix::event::{PollFd, PollFlags, poll};

use super::spawn;
use crate::inbox::Waker;

const WINDOW_BYTES: usize = 512 << 10;

pub struct Relay {
    pub keeper_pid: u32,
    finish: Waker,
}

impl Relay {
    /// Also returns the workload's ends of the pipes.
    pub fn start(link: &AgentLink) -> io::Result<(Relay, [OwnedFd; 3])> {
        let ((stdin, mut to_stdin), (from_stdout, stdout), (from_stderr, stderr)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        let (keeper_pid, keeper) = spawn::fork_keeper([from_stdout.as_raw_fd(), from_stderr.as_raw_fd()])?;
        let (keeper, finish) = (Arc::new(keeper), Waker::new()?);
        for (index, (pipe, stream)) in (0..).zip([(from_stdout, Stream::Stdout), (from_stderr, Stream::Stderr)]) {
            let output = Output { pipe, host: link.writer(stream, WINDOW_BYTES), keeper: Arc::clone(&keeper), index };
            let finish = finish.clone();
            thread::Builder::new().name("output".into()).spawn(move || output.relay(&finish))?;
        }
        let mut from_host = link.reader(Stream::Stdin);
        thread::Builder::new().name("input".into()).spawn(move || io::copy(&mut from_host, &mut to_stdin))?;
        Ok((Relay { keeper_pid, finish }, [stdin.into(), stdout.into(), stderr.into()]))
    }
}

/// The streams end after what has been written so far, even if a process that is left running
/// holds them open.
impl Drop for Relay {
    fn drop(&mut self) {
        self.finish.wake();
    }
}

struct Output {
    pipe: PipeReader,
    host: StreamWriter,
    keeper: Arc<PipeWriter>,
    index: u8,
}

impl Output {
    fn relay(mut self, finish: &Waker) {
        let is_over = self.copy(finish).unwrap_or_else(|error| error.kind() == io::ErrorKind::BrokenPipe);
        if is_over {
            // If prof's own output was closed, the workload now gets its `SIGPIPE`.
            let _ = (&*self.keeper).write_all(&[self.index]);
        }
    }

    /// True at the end of the output, false where the keeper is to take over.
    fn copy(&mut self, finish: &Waker) -> io::Result<bool> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let mut watched = [PollFd::new(&self.pipe, PollFlags::IN), PollFd::new(finish, PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
            if !watched[1].revents().is_empty() && !watched[0].revents().contains(PollFlags::HUP) {
                let written = rustix::io::ioctl_fionread(&self.pipe)?;
                io::copy(&mut (&self.pipe).take(written), &mut self.host)?;
                return Ok(false);
            }
            match self.pipe.read(&mut buffer)? {
                0 => return Ok(true),
                count => self.host.write_all(&buffer[..count])?,
            }
        }
    }
}
