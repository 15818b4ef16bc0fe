//! Reads the pieces of files from `Stream::Fetch`.

use std::io::{self, BufReader, Read};

use prof_protocol::files::{MAX_PIECE_BYTES, Piece};

const BUFFER_BYTES: usize = 128 << 10;

/// Hands each piece to `take` until the stream ends or `take` wants no more. An entry's name
/// is only ever read as a number, never as a path.
pub fn read(stream: impl Read, mut take: impl FnMut(Piece, &[u8]) -> bool) -> io::Result<()> {
    let invalid = |what| io::Error::new(io::ErrorKind::InvalidData, format!("the agent sent {what}"));
    let mut archive = tar::Archive::new(zstd::Decoder::with_buffer(BufReader::with_capacity(BUFFER_BYTES, stream))?);
    let mut content = Vec::new();
    for entry in archive.entries()?.raw(true) {
        let mut entry = entry?;
        let piece = str::from_utf8(&entry.path_bytes()).ok().and_then(|name| name.parse().ok());
        let piece = piece.ok_or_else(|| invalid("a file that was not asked for"))?;
        if entry.size() > MAX_PIECE_BYTES as u64 {
            return Err(invalid("too large a piece of a file"));
        }
        content.resize(entry.size() as usize, 0);
        entry.read_exact(&mut content)?;
        if !take(piece, &content) {
            break;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn only_numbered_whole_pieces_are_taken(name in "(\\.\\./|/)?[0-9]{0,11}\\.(more|last|void|x)", content: Vec<u8>, cut in 0..2usize) {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_size((content.len() + cut) as u64);
            header.set_cksum();
            let stream = zstd::encode_all(&[header.as_bytes(), &content[..]].concat()[..], 1).unwrap();
            let mut taken = None;
            let outcome = read(&stream[..], |piece, bytes| taken.replace((piece, bytes.to_vec())).is_some());
            let expected = name.parse::<Piece>().ok().filter(|_| cut == 0).map(|piece| (piece, content));
            prop_assert_eq!(outcome.is_ok(), expected.is_some());
            prop_assert_eq!(taken, expected);
        }
    }
}
