//! The one byte pipe to a target, whatever carries it.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};

/// How long a carrier gets to end by itself.
pub const CLOSING_TIME: Duration = Duration::from_secs(2);
/// Login scripts print banners, not books.
const MAX_PREAMBLE_BYTES: usize = 4 << 20;
const MAX_LINE_BYTES: u64 = 4096;
const TRANSCRIPT_BYTES: usize = 2000;

/// What moves the bytes between the far end of the socket and the target: a process or a thread.
pub trait Carrier: Send + Sync {
    /// Whether silence is due to a prompt that the user has yet to answer.
    fn is_prompting(&self) -> bool {
        false
    }

    /// The target has answered, so no more prompts will come.
    fn connected(&self) {}

    /// Waits up to `grace` for the end, then forces it. Says how it ended, if that was unusual.
    fn finish(&mut self, grace: Duration) -> Option<String>;
}

/// The last of what the carrier and the target printed outside the protocol.
#[derive(Clone, Default)]
pub struct Transcript(Arc<Mutex<VecDeque<u8>>>);

impl Transcript {
    pub fn add(&self, bytes: &[u8]) {
        tracing::debug!("the target printed {:?}", String::from_utf8_lossy(bytes));
        if let Ok(mut kept) = self.0.lock() {
            kept.extend(bytes);
            let excess = kept.len().saturating_sub(TRANSCRIPT_BYTES);
            kept.drain(..excess);
        }
    }

    /// Indented lines, each after a line break, to follow a message.
    pub fn quote(&self) -> String {
        let bytes: Vec<u8> = self.0.lock().map(|kept| kept.iter().copied().collect()).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        text.lines().map(str::trim_end).filter(|line| !line.is_empty()).map(|line| format!("\n  | {line}")).collect()
    }
}

pub struct Pipe {
    socket: BufReader<UnixStream>,
    carrier: Box<dyn Carrier>,
    pub transcript: Transcript,
    /// What carries it, in words.
    pub route: String,
    /// What to try if the target never answers.
    pub remedy: Option<String>,
    preamble_bytes: usize,
}

impl Pipe {
    pub fn new(socket: UnixStream, carrier: impl Carrier + 'static, transcript: Transcript, route: String) -> Self {
        let (socket, carrier) = (BufReader::new(socket), Box::new(carrier));
        Pipe { socket, carrier, transcript, route, remedy: None, preamble_bytes: 0 }
    }

    /// Reads up to the next line for which `wanted` has a value. The lines before it are the target's chatter.
    pub fn expect<T>(&mut self, what: &str, patience: Duration, wanted: impl Fn(&[u8]) -> Option<T>) -> Result<T> {
        let mut deadline = Instant::now() + patience;
        let mut line = Vec::new();
        loop {
            let left = deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1));
            self.socket.get_ref().set_read_timeout(Some(left))?;
            let read = self.socket.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
            if let Some(value) = line.ends_with(b"\n").then(|| wanted(&line)).flatten() {
                self.carrier.connected();
                self.remedy = None;
                return Ok(value);
            }
            self.preamble_bytes += read.as_ref().map_or(0, |count| *count);
            let open = read.map_or_else(|error| error.kind() == io::ErrorKind::WouldBlock, |count| count > 0);
            if line.ends_with(b"\n") || !open {
                self.transcript.add(&std::mem::take(&mut line));
            }
            if !open {
                return Err(self.failure(format!("the connection closed before {what} answered"), CLOSING_TIME));
            } else if self.preamble_bytes > MAX_PREAMBLE_BYTES {
                return Err(self.failure(format!("over 4 MB of text came before {what} answered"), Duration::ZERO));
            } else if self.carrier.is_prompting() {
                deadline = Instant::now() + patience;
            } else if Instant::now() >= deadline {
                self.transcript.add(&line);
                let seconds = patience.as_secs();
                let cause = format!("{what} did not answer within {seconds} s (--connect-timeout allows longer)");
                return Err(self.failure(cause, Duration::ZERO));
            }
        }
    }

    pub fn send(&mut self, what: &str, patience: Duration, bytes: &[u8]) -> Result<()> {
        let mut socket = self.socket.get_ref();
        socket.set_write_timeout(Some(patience))?;
        socket.write_all(bytes).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => {
                self.failure(format!("sending {what} stalled for {} s", patience.as_secs()), Duration::ZERO)
            }
            _ => self.failure(format!("the connection closed while sending {what}"), CLOSING_TIME),
        })
    }

    /// Ends the connection, and adds to `cause` all that is known of why.
    pub fn failure(&mut self, cause: String, grace: Duration) -> Error {
        let ending = self.close(grace).map(|how| format!(": {how}")).unwrap_or_default();
        let remedy = self.remedy.as_ref().map(|remedy| format!("\n{remedy}")).unwrap_or_default();
        anyhow!("{cause}{ending}{}{remedy}", self.transcript.quote())
    }

    /// Both directions, without deadlines, from where `expect` stopped.
    pub fn split(&self) -> io::Result<(impl Read + use<>, UnixStream)> {
        let socket = self.socket.get_ref();
        socket.set_read_timeout(None)?;
        socket.set_write_timeout(None)?;
        Ok((io::Cursor::new(self.socket.buffer().to_vec()).chain(socket.try_clone()?), socket.try_clone()?))
    }

    pub fn close(&mut self, grace: Duration) -> Option<String> {
        let _ = self.socket.get_ref().shutdown(std::net::Shutdown::Write);
        self.carrier.finish(grace)
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.close(CLOSING_TIME);
    }
}
