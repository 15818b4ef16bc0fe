//! A file's content, shared between threads.

#![allow(unsafe_code)]

use std::fs::File;
use std::ops::{Deref, Range};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::{fmt, io, mem, ptr};

use memmap2::Mmap;

/// Cheap to clone.
#[derive(Clone)]
pub struct Bytes(Arc<Storage>);

enum Storage {
    Mapped(Mmap),
    Vital(Vital),
    Owned(Vec<u8>),
}

/// A mapping that is listed in [`VITAL`] for as long as it lives.
struct Vital(Mmap);

/// What to do in place of reading zeros, by address.
type OnLoss = (Range<usize>, fn() -> !);
static VITAL: Mutex<Vec<OnLoss>> = Mutex::new(Vec::new());

/// Nothing reads a mapped file under this lock, so the fault's handler can take it too.
fn vital() -> MutexGuard<'static, Vec<OnLoss>> {
    VITAL.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Drop for Vital {
    fn drop(&mut self) {
        vital().retain(|(addresses, _)| addresses.start != self.0.as_ptr().addr());
    }
}

impl Bytes {
    /// Maps the whole file. If it shrinks meanwhile, what it lost reads as zeros.
    pub fn map(file: &File) -> io::Result<Bytes> {
        Ok(Bytes(Arc::new(Storage::Mapped(guarded_map(file)?))))
    }

    /// For content that is checked once and then trusted, so that zeros will not do. Reading a
    /// lost page calls `on_loss`, in a signal handler.
    pub fn map_or_else(file: &File, on_loss: fn() -> !) -> io::Result<Bytes> {
        let map = guarded_map(file)?;
        vital().push((map.as_ptr().addr()..map.as_ptr().addr() + map.len(), on_loss));
        Ok(Bytes(Arc::new(Storage::Vital(Vital(map)))))
    }
}

fn guarded_map(file: &File) -> io::Result<Mmap> {
    static GUARD: Once = Once::new();
    GUARD.call_once(guard_against_shrinking);
    // SAFETY: The mapping is read-only and stays valid, since the handler replaces lost pages.
    // Another process may change the bytes; they are only ever parsed with bounds checks.
    unsafe { Mmap::map(file) }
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
            Storage::Mapped(map) | Storage::Vital(Vital(map)) => map,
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
            let address = (*info).si_addr() as usize;
            if let Some((_, on_loss)) = vital().iter().find(|(addresses, _)| addresses.contains(&address)) {
                on_loss();
            }
            let page = (address & !(page_size - 1)) as *mut libc::c_void;
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            if libc::mmap(page, page_size, libc::PROT_READ, flags, -1, 0) == page {
                return;
            }
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
