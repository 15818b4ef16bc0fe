//! Messages and byte streams in both directions over one pipe. Host and agent use the same code.
//!
//! Sending a message never blocks. Bulk data goes through streams, whose writers wait for their
//! readers, so neither a slow link nor a stalled reader grows memory or holds up the messages.

mod packet;
mod stream;

use std::io::{self, BufReader, Read, Write};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use packet::Packet;
pub use packet::{MAX_PACKET_BYTES, Stream};
use stream::Flow;
pub use stream::{MAX_WINDOW, StreamReader, StreamWriter};

use crate::{AgentMessage, HostMessage};

/// A peer that has sent nothing for this many seconds, not even a ping, is dead.
const SILENCE_LIMIT_S: u32 = 20;
const PING_EVERY_S: u32 = 3;
const PIPE_BUFFER_BYTES: usize = 64 << 10;

/// Gets each message of the peer, and at last why the link went down.
pub trait Receive<In>: Fn(Result<In, LinkDown>) + Clone + Send + 'static {}
impl<In, F: Fn(Result<In, LinkDown>) + Clone + Send + 'static> Receive<In> for F {}

/// The host's end.
pub type HostLink = Link<HostMessage>;
/// The agent's end.
pub type AgentLink = Link<AgentMessage>;

/// Why the link ended.
#[derive(Debug, thiserror::Error)]
pub enum LinkDown {
    #[error("the connection closed")]
    Closed,
    #[error("no answer came for {SILENCE_LIMIT_S} s")]
    Silent,
    #[error("the connection failed: {0}")]
    Failed(io::Error),
}

/// One end of the pipe, which sends messages of type `M`.
pub struct Link<M> {
    shared: Arc<Shared>,
    sends: PhantomData<fn(M)>,
}

impl<M> Clone for Link<M> {
    fn clone(&self) -> Self {
        Link { shared: Arc::clone(&self.shared), sends: PhantomData }
    }
}

enum Outgoing {
    Bytes(Vec<u8>),
    /// Dropped once all that precedes it is written.
    Barrier(Sender<()>),
}

type OnDown = Box<dyn FnOnce(LinkDown) + Send>;

struct Shared {
    outbox: Sender<Outgoing>,
    backlog: AtomicUsize,
    silent_seconds: AtomicU32,
    flows: [Flow; Stream::COUNT],
    on_down: Mutex<Option<OnDown>>,
}

impl<M: Serialize> Link<M> {
    /// Starts the threads that serve the pipe. `receive` gets each message in order, and the
    /// reason once when the link ends. It runs on those threads, so it must not block.
    ///
    /// `to_peer` is never flushed, so it must not buffer.
    pub fn start<In: DeserializeOwned>(
        from_peer: impl Read + Send + 'static,
        to_peer: impl Write + Send + 'static,
        receive: impl Receive<In>,
    ) -> io::Result<Self> {
        let (outbox, outgoing) = mpsc::channel();
        let report = receive.clone();
        let shared = Arc::new(Shared {
            outbox,
            backlog: AtomicUsize::new(0),
            silent_seconds: AtomicU32::new(0),
            flows: Default::default(),
            on_down: Mutex::new(Some(Box::new(move |why| report(Err(why))))),
        });
        let spawn = |name: &str, work: Box<dyn FnOnce(&Shared) + Send>| {
            let shared = Arc::clone(&shared);
            thread::Builder::new().name(name.into()).spawn(move || work(&shared))
        };
        spawn("link-write", Box::new(move |shared| shared.write_all(to_peer, &outgoing)))?;
        spawn("link-read", Box::new(move |shared| shared.read_all(from_peer, &receive)))?;
        spawn("link-watch", Box::new(Shared::watch))?;
        Ok(Link { shared, sends: PhantomData })
    }

    /// Queues a message. If the link is down it is dropped; `receive` has heard why.
    pub fn send(&self, message: M) {
        self.shared.send(&Packet::Message(message));
    }
}

impl<M> Link<M> {
    /// The one writer of `stream`. At most `window` bytes are on their way at a time.
    pub fn writer(&self, stream: Stream, window: usize) -> StreamWriter {
        StreamWriter::new(Arc::clone(&self.shared), stream, window)
    }

    /// The one reader of `stream`. What arrived before this call is kept for it.
    pub fn reader(&self, stream: Stream) -> StreamReader {
        StreamReader::new(Arc::clone(&self.shared), stream)
    }

    /// Bytes queued and not yet written.
    pub fn backlog(&self) -> usize {
        self.shared.backlog.load(Ordering::Relaxed)
    }

    /// Waits until all that is queued is written, the link is down, or `deadline` has passed.
    pub fn drain(&self, deadline: Duration) {
        let (barrier, passed) = mpsc::channel();
        if self.shared.outbox.send(Outgoing::Barrier(barrier)).is_ok() {
            let _ = passed.recv_timeout(deadline);
        }
    }
}

impl Shared {
    fn send<M: Serialize>(&self, packet: &Packet<M>) {
        match packet.encode() {
            Ok(bytes) => {
                self.backlog.fetch_add(bytes.len(), Ordering::Relaxed);
                let _ = self.outbox.send(Outgoing::Bytes(bytes));
            }
            Err(error) => self.go_down(LinkDown::Failed(error)),
        }
    }

    fn flow(&self, stream: Stream) -> &Flow {
        &self.flows[stream as usize]
    }

    fn write_all(&self, mut pipe: impl Write, outgoing: &Receiver<Outgoing>) {
        let mut batch = Vec::new();
        let mut barriers = Vec::new();
        loop {
            let mut next = match outgoing.recv_timeout(Duration::from_secs(PING_EVERY_S.into())) {
                Ok(first) => Some(first),
                Err(RecvTimeoutError::Timeout) => {
                    self.send(&Packet::<()>::Ping);
                    continue;
                }
                Err(RecvTimeoutError::Disconnected) => return,
            };
            while let Some(item) = next {
                match item {
                    Outgoing::Bytes(bytes) => batch.extend_from_slice(&bytes),
                    Outgoing::Barrier(barrier) => barriers.push(barrier),
                }
                next = (batch.len() < PIPE_BUFFER_BYTES).then(|| outgoing.try_recv().ok()).flatten();
            }
            // The reader reports the end: the peer's last messages may still be unread.
            if pipe.write_all(&batch).is_err() {
                return;
            }
            self.backlog.fetch_sub(batch.len(), Ordering::Relaxed);
            batch.clear();
            barriers.clear();
        }
    }

    fn read_all<In: DeserializeOwned>(&self, pipe: impl Read, receive: &impl Fn(Result<In, LinkDown>)) {
        let listening = Listening { pipe, silent_seconds: &self.silent_seconds };
        let mut pipe = BufReader::with_capacity(PIPE_BUFFER_BYTES, listening);
        let mut buffer = Vec::new();
        let error = loop {
            match Packet::read(&mut pipe, &mut buffer) {
                Ok(Packet::Message(message)) => receive(Ok(message)),
                Ok(Packet::Data(stream, bytes)) => {
                    if let Err(error) = self.flow(stream).arrived(bytes) {
                        break error;
                    }
                }
                Ok(Packet::End(stream)) => self.flow(stream).ended(),
                Ok(Packet::Consumed(stream, count)) => self.flow(stream).consumed(count as usize),
                Ok(Packet::Refuse(stream)) => self.flow(stream).refused(),
                Ok(Packet::Ping) => {}
                Err(error) => break error,
            }
        };
        self.go_down(match error.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => LinkDown::Closed,
            _ => LinkDown::Failed(error),
        });
    }

    /// Counts its own ticks and not the clock's, so that time spent suspended is no silence.
    fn watch(&self) {
        while self.silent_seconds.fetch_add(1, Ordering::Relaxed) < SILENCE_LIMIT_S {
            thread::sleep(Duration::from_secs(1));
        }
        self.go_down(LinkDown::Silent);
    }

    fn go_down(&self, why: LinkDown) {
        let on_down = self.on_down.lock().ok().and_then(|mut slot| slot.take());
        if let Some(on_down) = on_down {
            self.flows.iter().for_each(Flow::cut);
            on_down(why);
        }
    }
}

/// Any byte is a sign of life: on a slow link one packet may take long.
struct Listening<'a, R> {
    pipe: R,
    silent_seconds: &'a AtomicU32,
}

impl<R: Read> Read for Listening<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.pipe.read(into)?;
        self.silent_seconds.store(0, Ordering::Relaxed);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    type End = (Link<String>, Receiver<Result<String, LinkDown>>);

    fn start(socket: UnixStream) -> End {
        let (sender, received) = mpsc::channel();
        let link = Link::start(socket.try_clone().unwrap(), socket, move |m| drop(sender.send(m)));
        (link.unwrap(), received)
    }

    fn pair() -> (End, End, UnixStream) {
        let (left, right) = UnixStream::pair().unwrap();
        let cable = left.try_clone().unwrap();
        (start(left), start(right), cable)
    }

    #[test]
    fn messages_pass_a_stream_that_nobody_reads_yet() {
        let ((left, _), (right, received), _cable) = pair();
        let data: Vec<u8> = (0..1_000_000u32).map(|n| (n % 251) as u8).collect();
        let mut writer = left.writer(Stream::Stdout, 10_000);
        let sent = data.clone();
        thread::spawn(move || writer.write_all(&sent).unwrap());
        left.send("hello".to_owned());
        assert_eq!(received.recv().unwrap().unwrap(), "hello");
        let mut read = Vec::new();
        right.reader(Stream::Stdout).read_to_end(&mut read).unwrap();
        assert_eq!(read, data);
    }

    #[test]
    fn dropping_a_reader_breaks_the_pipe() {
        let ((left, _), (right, _), _cable) = pair();
        drop(right.reader(Stream::Stdout));
        let error = left.writer(Stream::Stdout, 1000).write_all(&[0; 5000]).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::BrokenPipe);
    }

    #[test]
    fn a_cut_link_is_not_the_end_of_a_stream() {
        let ((left, _), (right, received), cable) = pair();
        let mut writer = left.writer(Stream::Fetch, 1000);
        writer.write_all(b"half").unwrap();
        left.drain(Duration::from_secs(60));
        cable.shutdown(std::net::Shutdown::Both).unwrap();
        std::assert_matches!(received.recv().unwrap(), Err(LinkDown::Closed));
        let mut read = Vec::new();
        let error = right.reader(Stream::Fetch).read_to_end(&mut read).unwrap_err();
        assert_eq!((&read[..], error.kind()), (&b"half"[..], io::ErrorKind::NotConnected));
    }
}
