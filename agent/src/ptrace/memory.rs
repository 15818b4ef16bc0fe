//! The memory of a stopped thread.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use prof_protocol::Arch;
use prof_unwind::{Memory, StackCopy};

/// No page is smaller, so a window that starts at a multiple is mapped if the address asked for is.
const ALIGNMENT: u64 = 4096;
const WINDOW_BYTES: usize = 8192;

/// Reads a window at a time, since unwinding moves up the stack in small steps.
pub struct RemoteMemory {
    file: File,
    start: u64,
    window: Vec<u8>,
}

impl RemoteMemory {
    /// Needs the same permission as tracing does.
    pub fn open(tid: u32) -> io::Result<Self> {
        Ok(RemoteMemory { file: File::open(format!("/proc/{tid}/mem"))?, start: 0, window: Vec::new() })
    }

    /// The pointer-sized word at `index` of the array at `address`.
    pub fn word(&mut self, arch: Arch, address: u64, index: u64) -> Option<u64> {
        let (mut bytes, size) = ([0; 8], arch.pointer_size());
        let address = address.checked_add(index.checked_mul(size.into())?)?;
        self.read(address, &mut bytes[..size.into()]).then(|| u64::from_le_bytes(bytes))
    }

    /// Up to `length` bytes: as many as are mapped.
    pub fn bytes_from(&self, start: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let length = self.file.read_at(&mut bytes, start).unwrap_or(0);
        bytes.truncate(length);
        bytes
    }

    /// Up to `length` bytes that end at `end`: as many as are mapped.
    pub fn bytes_below(&self, end: u64, length: u64) -> Vec<u8> {
        let mut lengths = (1..=length / ALIGNMENT).rev().map(|pages| pages * ALIGNMENT).chain([end % ALIGNMENT]);
        let read = |length| {
            let mut bytes = vec![0; length as usize];
            self.file.read_exact_at(&mut bytes, end.checked_sub(length)?).ok().map(|()| bytes)
        };
        lengths.find_map(read).unwrap_or_default()
    }

    fn read_window(&self, address: u64, into: &mut [u8]) -> bool {
        StackCopy { start: self.start, bytes: &self.window }.read(address, into)
    }
}

impl Memory for RemoteMemory {
    fn read(&mut self, address: u64, into: &mut [u8]) -> bool {
        self.read_window(address, into) || {
            self.start = address - address % ALIGNMENT;
            self.window = self.bytes_from(self.start, WINDOW_BYTES);
            self.read_window(address, into)
        }
    }
}
