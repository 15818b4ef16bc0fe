//! A file's content, shared between threads.

#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Once};
use std::{fmt, io, mem, ptr};

use memmap2::Mmap;

/// Cheap to clone.
#[derive(Clone)]
pub struct Bytes(Arc<Storage>);

enum Storage {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

impl Bytes {
    /// Maps the whole file. If it shrinks meanwhile, what it lost reads as zeros.
    pub fn map(file: &File) -> io::Result<Bytes> {
        static GUARD: Once = Once::new();
        GUARD.call_once(guard_against_shrinking);
        // SAFETY: The mapping is read-only and stays valid, since the handler replaces lost pages.
        // Another process may change the bytes; they are only ever parsed with bounds checks.
        let map = unsafe { Mmap::map(file) }?;
        Ok(Bytes(Arc::new(Storage::Mapped(map))))
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Bytes(Arc::new(Storage::Owned(bytes)))
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.0 {
            Storage::Mapped(map) => map,
            Storage::Owned(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}

/// Kept here because `sysconf` may not be called from a signal handler.
static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);

fn guard_against_shrinking() {
    // SAFETY: All zeros is a valid `sigaction`, and the handler has the signature that
    // `SA_SIGINFO` asks for.
    unsafe {
        PAGE_SIZE.store(libc::sysconf(libc::_SC_PAGESIZE) as usize, Ordering::SeqCst);
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = replace_lost_page as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, ptr::null_mut());
    }
}

/// `BUS_ADRERR` comes only from a page of a mapped file that can no longer be read.
extern "C" fn replace_lost_page(signal: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    let page_size = PAGE_SIZE.load(Ordering::SeqCst);
    // SAFETY: The kernel passes a valid `info`. The page that is mapped over has no content left
    // to lose. `mmap`, `signal` and `raise` are plain system calls.
    unsafe {
        if (*info).si_code == libc::BUS_ADRERR {
            let page = ((*info).si_addr() as usize & !(page_size - 1)) as *mut libc::c_void;
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            if libc::mmap(page, page_size, libc::PROT_READ, flags, -1, 0) == page {
                return;
            }
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
