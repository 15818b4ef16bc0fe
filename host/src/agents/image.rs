//! Checks of an agent's bytes, for the build script and for `--agent` alike.

use md5::{Digest, Md5};
use object::Endianness;
use object::elf::{FileHeader32, FileHeader64, PT_INTERP};
use object::read::elf::{FileHeader, ProgramHeader};

/// Whether `bytes` are an ELF program that needs no loader, and so no library of the target's.
pub fn is_static(bytes: &[u8]) -> bool {
    fn check<Header: FileHeader<Endian = Endianness>>(bytes: &[u8]) -> Option<bool> {
        let header = Header::parse(bytes).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, bytes).ok()?;
        Some(!segments.is_empty() && segments.iter().all(|segment| segment.p_type(endian) != PT_INTERP))
    }
    check::<FileHeader64<Endianness>>(bytes).or_else(|| check::<FileHeader32<Endianness>>(bytes)) == Some(true)
}

/// What `md5sum` prints, the one such tool that even the smallest targets have. It only has to
/// detect damage: the agent's private folder is what keeps other users out.
pub fn checksum(bytes: &[u8]) -> String {
    format!("{:032x}", u128::from_be_bytes(Md5::digest(bytes).into()))
}
