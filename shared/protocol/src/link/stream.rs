//! The two ends of a byte stream, and the flow control between them.
//!
//! Errors tell two things apart: `BrokenPipe` when the reader wants no more, and `NotConnected`
//! when the link is down.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::Shared;
use super::packet::{Packet, Stream};

/// The most that a writer may have on its way. A peer that sends more is cut off.
pub const MAX_WINDOW: usize = 8 << 20;
const MAX_DATA_BYTES: usize = 128 << 10;

#[derive(Default)]
pub(super) struct Flow {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    in_flight: usize,
    refused: bool,
    arrived: VecDeque<Vec<u8>>,
    arrived_bytes: usize,
    ended: bool,
    cut: bool,
}

impl Flow {
    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut self.wait_until(|_| true));
        self.changed.notify_all();
        outcome
    }

    fn wait_until(&self, ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let state = self.changed.wait_while(state, |state| !ready(state));
        state.unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn arrived(&self, bytes: Vec<u8>) -> io::Result<()> {
        self.update(|state| {
            state.arrived_bytes += bytes.len();
            if bytes.is_empty() || state.arrived_bytes > MAX_WINDOW {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "the peer ignores flow control"));
            }
            state.arrived.push_back(bytes);
            Ok(())
        })
    }

    pub(super) fn ended(&self) {
        self.update(|state| state.ended = true);
    }

    pub(super) fn consumed(&self, count: usize) {
        self.update(|state| state.in_flight = state.in_flight.saturating_sub(count));
    }

    pub(super) fn refused(&self) {
        self.update(|state| state.refused = true);
    }

    pub(super) fn cut(&self) {
        self.update(|state| state.cut = true);
    }
}

fn link_down() -> io::Error {
    io::Error::new(io::ErrorKind::NotConnected, "the connection was lost")
}

/// Each write is sent at once. Dropping the writer ends the stream.
pub struct StreamWriter {
    shared: Arc<Shared>,
    stream: Stream,
    window: usize,
}

impl StreamWriter {
    pub(super) fn new(shared: Arc<Shared>, stream: Stream, window: usize) -> Self {
        let mut writer = StreamWriter { shared, stream, window: 1 };
        writer.set_window(window);
        writer
    }

    /// A small window keeps the stream from crowding a slow link; a large one hides latency.
    pub fn set_window(&mut self, window: usize) {
        self.window = window.clamp(1, MAX_WINDOW);
    }
}

impl Write for StreamWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        }
        let flow = self.shared.flow(self.stream);
        let mut state = flow.wait_until(|state| state.in_flight < self.window || state.refused || state.cut);
        if state.refused {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        if state.cut {
            return Err(link_down());
        }
        let count = bytes.len().min(self.window - state.in_flight).min(MAX_DATA_BYTES);
        state.in_flight += count;
        drop(state);
        self.shared.send(&Packet::<()>::Data(self.stream, bytes[..count].to_vec()));
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for StreamWriter {
    fn drop(&mut self) {
        self.shared.send(&Packet::<()>::End(self.stream));
    }
}

/// Dropping the reader tells the writer that no more is wanted.
pub struct StreamReader {
    shared: Arc<Shared>,
    stream: Stream,
    current: Cursor<Vec<u8>>,
}

impl StreamReader {
    pub(super) fn new(shared: Arc<Shared>, stream: Stream) -> Self {
        StreamReader { shared, stream, current: Cursor::default() }
    }
}

impl Read for StreamReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            let flow = self.shared.flow(self.stream);
            let mut state = flow.wait_until(|state| !state.arrived.is_empty() || state.ended || state.cut);
            let Some(bytes) = state.arrived.pop_front() else {
                return if state.ended { Ok(0) } else { Err(link_down()) };
            };
            state.arrived_bytes -= bytes.len();
            drop(state);
            self.shared.send(&Packet::<()>::Consumed(self.stream, bytes.len() as u32));
            self.current = Cursor::new(bytes);
        }
        self.current.read(into)
    }
}

impl Drop for StreamReader {
    fn drop(&mut self) {
        self.shared.send(&Packet::<()>::Refuse(self.stream));
    }
}
