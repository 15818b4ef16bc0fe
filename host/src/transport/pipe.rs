//! The one byte pipe to a target, whatever carries it.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};

use crate::ui;

/// How long a carrier gets to end by itself.
pub const CLOSING_TIME: Duration = Duration::from_secs(2);
/// Login scripts print banners, not books.
const MAX_PREAMBLE_BYTES: usize = 4 << 20;
/// How often a wait looks at the clock. An answer ends it at once.
const CLOCK_TICK: Duration = Duration::from_millis(250);
const ANNOUNCE_AFTER: Duration = Duration::from_secs(3);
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

    /// The end of a connection that is in good order.
    fn leave(&mut self) {
        self.finish(CLOSING_TIME);
    }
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
    /// Gone once the pipe is closed.
    carrier: Option<Box<dyn Carrier>>,
    transcript: Transcript,
    /// What carries it, in words.
    pub route: String,
    /// What to try if the target never answers.
    pub remedy: Option<String>,
    preamble_bytes: usize,
    answered: bool,
}

impl Pipe {
    pub fn new(socket: UnixStream, carrier: impl Carrier + 'static, transcript: Transcript, route: String) -> Self {
        let socket = BufReader::new(socket);
        Pipe {
            socket,
            carrier: Some(Box::new(carrier)),
            transcript,
            route,
            remedy: None,
            preamble_bytes: 0,
            answered: false,
        }
    }

    pub fn has_answered(&self) -> bool {
        self.answered
    }

    /// Reads up to the next line for which `wanted` has a value. The lines before it are the target's chatter.
    pub fn expect<T>(&mut self, what: &str, patience: Duration, wanted: impl Fn(&[u8]) -> Option<T>) -> Result<T> {
        let mut since = Instant::now();
        // Later waits are short, or have a progress bar.
        let mut announced = self.answered;
        let mut line = Vec::new();
        self.socket.get_ref().set_read_timeout(Some(CLOCK_TICK))?;
        loop {
            let open = self.read_some(&mut line);
            if line.ends_with(b"\n")
                && let Some(value) = wanted(&line)
            {
                self.carrier.iter().for_each(|carrier| carrier.connected());
                self.answered = true;
                return Ok(value);
            }
            let late = since.elapsed() > patience;
            if line.ends_with(b"\n") || !open || late {
                self.transcript.add(&std::mem::take(&mut line));
            }
            if !open {
                return Err(self.failure(format!("the connection closed before {what} answered"), CLOSING_TIME));
            } else if self.preamble_bytes > MAX_PREAMBLE_BYTES {
                return Err(self.failure(format!("over 4 MB of text came before {what} answered"), Duration::ZERO));
            } else if self.carrier.as_ref().is_some_and(|carrier| carrier.is_prompting()) {
                since = Instant::now();
            } else if late {
                let seconds = patience.as_secs();
                let cause = format!("{what} did not answer within {seconds} s (--connect-timeout allows longer)");
                return Err(self.failure(cause, Duration::ZERO));
            } else if !announced && since.elapsed() > ANNOUNCE_AFTER {
                // What was printed may be a request, such as to touch a security key.
                ui::say(format_args!("Waiting for the target to answer{}", self.transcript.quote()));
                announced = true;
            }
        }
    }

    /// Adds to `line` what one read gives, up to the line's end. False once the pipe has closed.
    fn read_some(&mut self, line: &mut Vec<u8>) -> bool {
        match self.socket.fill_buf() {
            Ok(bytes) => {
                let Some(part) = bytes.split_inclusive(|&byte| byte == b'\n').next() else { return false };
                line.extend_from_slice(part);
                let count = part.len();
                self.socket.consume(count);
                self.preamble_bytes += count;
                true
            }
            Err(error) => matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted),
        }
    }

    /// Sends in the background. If that fails, the next `expect` does.
    pub fn send(&self, bytes: Cow<'static, [u8]>) -> io::Result<()> {
        let mut socket = self.socket.get_ref().try_clone()?;
        thread::spawn(move || socket.write_all(&bytes));
        Ok(())
    }

    /// Both directions, without deadlines, from where `expect` stopped.
    pub fn split(&self) -> io::Result<(impl Read + use<>, UnixStream)> {
        let socket = self.socket.get_ref();
        socket.set_read_timeout(None)?;
        Ok((io::Cursor::new(self.socket.buffer().to_vec()).chain(socket.try_clone()?), socket.try_clone()?))
    }

    /// Ends the connection, and adds to `cause` all that is known of why.
    pub fn failure(&mut self, cause: String, grace: Duration) -> Error {
        let ending = self.shut().and_then(|mut carrier| carrier.finish(grace));
        let ending = ending.map(|how| format!("; {how}")).unwrap_or_default();
        let remedy =
            self.remedy.as_ref().filter(|_| !self.answered).map(|remedy| format!("\n{remedy}")).unwrap_or_default();
        anyhow!("{cause}{ending}{}{remedy}", self.transcript.quote())
    }

    /// Ends a connection that is in good order.
    pub fn leave(mut self) {
        if let Some(mut carrier) = self.shut() {
            carrier.leave();
        }
    }

    fn shut(&mut self) -> Option<Box<dyn Carrier>> {
        let _ = self.socket.get_ref().shutdown(Shutdown::Write);
        self.carrier.take()
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        if let Some(mut carrier) = self.shut() {
            carrier.finish(CLOSING_TIME);
        }
    }
}
