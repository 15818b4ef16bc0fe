//! Finishes a transfer that a stop cut short.
//!
//! A large `write` to a pipe or socket, or `read` of `/dev/zero`, returns early when its thread is
//! asked to stop. The thread is made to transfer the rest, and the program sees one whole result.

use std::collections::VecDeque;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use super::calls::{Call, Kind, RESTARTING};
use super::context::Context;
use super::memory::RemoteMemory;
use super::sys;

/// The major number of `/dev/zero` and `/dev/urandom`.
const MEMORY_DEVICES: u32 = 1;
/// The most that Linux transfers in one call, on any page size, and the longest vector that it takes.
const MAX_TRANSFER: u64 = 0x7fff_0000;
const MAX_PIECES: u64 = 1024;

pub struct Remainder {
    tid: u32,
    /// The registers at the end of the program's own call.
    original: Context,
    transferred: u64,
    number: i64,
    arguments: [u64; 6],
    /// Which argument is the address. The length follows it.
    buffer_argument: usize,
    /// Addresses and lengths.
    pieces: VecDeque<(u64, u64)>,
    is_in_call: bool,
}

impl Remainder {
    /// What the call would have gone on to transfer, if anything.
    pub fn of(call: &Call, memory: &mut RemoteMemory) -> Option<Remainder> {
        let (kind, arch) = (call.kind?, call.context.arch);
        let transferred =
            u64::try_from(call.context.result()).ok().filter(|count| (1..MAX_TRANSFER).contains(count))?;
        let [_, second, third, fourth, ..] = call.context.arguments();
        let mut pieces = match kind {
            Kind::Read | Kind::Write | Kind::Send | Kind::Receive => VecDeque::from([(second, third)]),
            // The address is the first argument, which is dear to get on aarch64.
            Kind::Random if transferred < second => VecDeque::from([(call.arguments(memory)?[0], second)]),
            Kind::WriteVector => vector(call, second, third, memory)?,
            Kind::SendMessage => vector(call, memory.word(arch, second, 2)?, memory.word(arch, second, 3)?, memory)?,
            _ => return None,
        };
        advance(&mut pieces, transferred);
        pieces.front()?;
        let first = call.arguments(memory)?[0];
        let (repeated, flags) = match kind {
            Kind::WriteVector => (Kind::Write, 0),
            Kind::SendMessage => (Kind::Send, third),
            _ => (kind, fourth),
        };
        transfers_all(repeated, &call.descriptor(first), flags as i32).then(|| Remainder {
            tid: call.tid,
            original: call.context.clone(),
            transferred,
            number: repeated.number(arch),
            arguments: [first, second, third, flags, 0, 0],
            buffer_argument: usize::from(kind != Kind::Random),
            pieces,
            is_in_call: false,
        })
    }

    /// Lets the thread make the next call. False if none is left.
    pub fn resume(&mut self, signal: i32) -> bool {
        let Some(&(address, length)) = self.pieces.front() else { return false };
        self.arguments[self.buffer_argument..][..2].copy_from_slice(&[address, length]);
        let mut context = self.original.clone();
        context.set_call(self.number, self.arguments);
        context.rewind();
        context.write(self.tid).map(|()| sys::run_to_call(self.tid, signal)).is_ok()
    }

    /// For a stop at the entry to a call or the exit from it. False if the transfer is over.
    pub fn passed_call(&mut self) -> bool {
        self.is_in_call = !self.is_in_call;
        if self.is_in_call {
            sys::run_to_call(self.tid, 0);
            return true;
        }
        match Context::read(self.tid).map_or(0, |context| context.result()) {
            count @ 1.. => {
                self.transferred += count.cast_unsigned();
                advance(&mut self.pieces, count.cast_unsigned());
            }
            // A signal came, and is reported next.
            code if RESTARTING.contains(&code) => {}
            _ => return false,
        }
        self.resume(0)
    }

    /// Gives the program's call the sum as its result.
    pub fn conclude(mut self) {
        self.original.set_result(self.transferred.cast_signed());
        let _ = self.original.write(self.tid);
    }
}

fn vector(call: &Call, address: u64, count: u64, memory: &mut RemoteMemory) -> Option<VecDeque<(u64, u64)>> {
    let mut word = |index| memory.word(call.context.arch, address, index);
    (0..count.min(MAX_PIECES)).map(|index| Some((word(2 * index)?, word(2 * index + 1)?))).collect()
}

fn advance(pieces: &mut VecDeque<(u64, u64)>, mut count: u64) {
    while let Some((_, length)) = pieces.pop_front_if(|(_, length)| *length <= count) {
        count -= length;
    }
    if let Some((address, length)) = pieces.front_mut() {
        (*address, *length) = (address.wrapping_add(count), *length - count);
    }
}

/// Whether the call, left alone, would have gone on. One that does not block fails with `EAGAIN`
/// when it is repeated, which does no harm.
fn transfers_all(kind: Kind, descriptor: &str, flags: i32) -> bool {
    let metadata = || fs::metadata(descriptor).ok();
    match kind {
        Kind::Read => metadata()
            .is_some_and(|file| file.file_type().is_char_device() && rustix::fs::major(file.rdev()) == MEMORY_DEVICES),
        Kind::Write => metadata().is_some_and(|file| !file.is_file()),
        Kind::Receive => {
            let mut protocol = [0; 32];
            flags & (libc::MSG_WAITALL | libc::MSG_PEEK) == libc::MSG_WAITALL
                && rustix::fs::getxattr(descriptor, "system.sockprotoname", &mut protocol).is_ok()
                && (protocol.starts_with(b"TCP") || protocol.starts_with(b"UNIX-STREAM"))
        }
        _ => true,
    }
}
