//! All that wakes the agent's main thread: the host's messages, signals, and its other threads.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use prof_protocol::HostMessage;
use prof_protocol::link::{LinkDown, Receive};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use crate::clock;
use crate::sys::SignalQueue;

#[derive(Clone)]
pub struct Waker(Arc<OwnedFd>);

impl Waker {
    pub fn new() -> io::Result<Self> {
        Ok(Waker(Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)))
    }

    pub fn wake(&self) {
        let _ = rustix::io::write(self, &1u64.to_ne_bytes());
    }

    fn reset(&self) {
        let _ = rustix::io::read(self, &mut [0; 8]);
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub enum Input {
    Host(HostMessage),
    HostLost,
    Signal(i32),
}

pub struct Inbox {
    pub waker: Waker,
    signals: SignalQueue,
    from_host: Receiver<Input>,
}

impl Inbox {
    /// Also returns the link's callback. Call this before any thread starts: it blocks signals.
    pub fn new() -> io::Result<(Self, impl Receive<HostMessage>)> {
        let (sender, from_host) = mpsc::channel();
        let inbox = Inbox { waker: Waker::new()?, signals: SignalQueue::take_over()?, from_host };
        let waker = inbox.waker.clone();
        let deliver = move |message: Result<HostMessage, LinkDown>| {
            let _ = sender.send(message.map_or(Input::HostLost, Input::Host));
            waker.wake();
        };
        Ok((inbox, deliver))
    }

    /// Waits until something happens or the clock reaches `until_ns`. The list may be empty.
    pub fn wait(&self, until_ns: Option<u64>) -> Vec<Input> {
        let timeout = until_ns.map(|until| clock::timespec(until.saturating_sub(clock::now_ns())));
        let mut watched = [PollFd::new(&self.signals, PollFlags::IN), PollFd::new(&self.waker, PollFlags::IN)];
        let _ = poll(&mut watched, timeout.as_ref());
        let mut inputs = Vec::new();
        if !watched[0].revents().is_empty() {
            inputs.extend(self.signals.pending().map(Input::Signal));
        }
        if !watched[1].revents().is_empty() {
            self.waker.reset();
            inputs.extend(self.from_host.try_iter());
        }
        inputs
    }
}
