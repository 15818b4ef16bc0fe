//! The buffer in which the kernel leaves one CPU's records.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{ptr, slice};

use rustix::mm::{MapFlags, ProtFlags};

use super::abi::Event;
use super::record::Bytes;

/// Offsets of `data_head` and `data_tail` in `struct perf_event_mmap_page`. A 32-bit program
/// uses their low halves, which serve as well because positions only count modulo the size.
const HEAD: usize = 1024;
const TAIL: usize = 1032;

pub struct Ring {
    start: *mut u8,
    page_bytes: usize,
    data_bytes: usize,
    tail: usize,
    /// The kernel's position when [`mark`](Self::mark) was last called.
    head: usize,
}

// SAFETY: the mapping belongs to this value alone, and no thread has a special claim on it.
unsafe impl Send for Ring {}

impl Ring {
    /// `data_bytes` is a power of two, and at least a page.
    pub fn map(event: &Event, data_bytes: usize) -> rustix::io::Result<Ring> {
        let page_bytes = rustix::param::page_size();
        let (access, length) = (ProtFlags::READ | ProtFlags::WRITE, page_bytes + data_bytes);
        // SAFETY: the kernel chooses the address, so no existing memory is affected.
        let start = unsafe { rustix::mm::mmap(ptr::null_mut(), length, access, MapFlags::SHARED, event, 0)? };
        Ok(Ring { start: start.cast(), page_bytes, data_bytes, tail: 0, head: 0 })
    }

    /// Fixes how far the next `drain` reads.
    pub fn mark(&mut self) {
        self.head = self.position(HEAD).load(Ordering::Acquire);
    }

    /// Hands out each record up to the mark, and returns the room that the kernel had left.
    pub fn drain(&mut self, mut take: impl FnMut(Bytes)) -> usize {
        let (oldest, length) = (self.tail, self.head.wrapping_sub(self.tail).min(self.data_bytes));
        if length == 0 {
            return self.data_bytes;
        }
        let offset = oldest & (self.data_bytes - 1);
        let before_wrap = length.min(self.data_bytes - offset);
        // SAFETY: both parts lie in the data pages, and the kernel writes nothing between tail
        // and head until the tail is published below.
        let mut unread = unsafe {
            let data = self.start.add(self.page_bytes);
            Bytes(
                slice::from_raw_parts(data.add(offset), before_wrap),
                slice::from_raw_parts(data, length - before_wrap),
            )
        };
        while let Some(record) = unread.next_record() {
            take(record);
        }
        self.tail = self.head;
        self.position(TAIL).store(self.tail, Ordering::Release);
        self.data_bytes.saturating_sub(self.position(HEAD).load(Ordering::Relaxed).wrapping_sub(oldest))
    }

    fn position(&self, offset: usize) -> &AtomicUsize {
        // SAFETY: the offsets are aligned and within the first page, which lives as long as `self`.
        unsafe { AtomicUsize::from_ptr(self.start.add(offset).cast()) }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and nothing borrows from it any more.
        let _ = unsafe { rustix::mm::munmap(self.start.cast(), self.page_bytes + self.data_bytes) };
    }
}
