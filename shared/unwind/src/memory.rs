//! The memory of the thread that is unwound.

/// A thread's memory, as it was at the moment of its sample.
pub trait Memory {
    /// Fills all of `into`, or returns false.
    fn read(&mut self, address: u64, into: &mut [u8]) -> bool;
}

/// The top of a stack, as the kernel copies it into a sample.
#[derive(Clone, Copy, Debug)]
pub struct StackCopy<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Memory for StackCopy<'_> {
    #[inline]
    fn read(&mut self, address: u64, into: &mut [u8]) -> bool {
        let offset = usize::try_from(address.wrapping_sub(self.start)).ok();
        let bytes = offset.and_then(|offset| self.bytes.get(offset..)?.get(..into.len()));
        bytes.map(|bytes| into.copy_from_slice(bytes)).is_some()
    }
}

/// Reads a little-endian number of `size` bytes.
#[inline]
pub(crate) fn read_number(memory: &mut impl Memory, address: u64, size: u8) -> Option<u64> {
    let mut bytes = [0; 8];
    // With a constant length, the usual copy is one move.
    let read = match size {
        8 => memory.read(address, &mut bytes),
        _ => memory.read(address, bytes.get_mut(..size.into())?),
    };
    read.then(|| u64::from_le_bytes(bytes))
}
