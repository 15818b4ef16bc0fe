//! The envelope of a chunk: `PRF`, the version, the body's length, a CRC-32 of version, length
//! and body, then the body. Numbers are little-endian `u32`s.

use super::FORMAT_VERSION;

const MARKER: &[u8; 3] = b"PRF";
const HEADER_BYTES: usize = 12;

pub(super) struct Frame<'a> {
    pub version: u8,
    pub body: &'a [u8],
}

impl Frame<'_> {
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.body.len()
    }
}

fn checksum(version: u8, body: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&[version]);
    crc.update(&(body.len() as u32).to_le_bytes());
    crc.update(body);
    crc.finalize()
}

pub(super) fn wrap(body: &[u8]) -> Vec<u8> {
    wrap_as(FORMAT_VERSION, body)
}

pub(super) fn wrap_as(version: u8, body: &[u8]) -> Vec<u8> {
    let length = (body.len() as u32).to_le_bytes();
    let crc = checksum(version, body).to_le_bytes();
    [&MARKER[..], &[version], &length, &crc, body].concat()
}

/// Finds the first intact frame, and says how many bytes precede it. Checksums that fail use up
/// `patience`, in bytes, so that a file full of false markers cannot take quadratic time.
pub(super) fn find<'a>(bytes: &'a [u8], patience: &mut usize) -> Option<(usize, Frame<'a>)> {
    (0..bytes.len()).find_map(|start| {
        let (&[version], rest) = bytes[start..].strip_prefix(MARKER)?.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (crc, rest) = rest.split_first_chunk()?;
        let body = rest.get(..u32::from_le_bytes(*length) as usize)?;
        let left = patience.checked_sub(body.len())?;
        if checksum(version, body) != u32::from_le_bytes(*crc) {
            *patience = left;
            return None;
        }
        Some((start, Frame { version, body }))
    })
}
