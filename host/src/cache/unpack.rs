//! Compressed kernel modules.

use std::io::{self, Read};

/// The largest real module, with its debug info, has some 600 MB.
const MAX_UNPACKED_BYTES: u64 = 2 << 30;

/// The most that so many bytes of a module or its debug info may unpack to. Real ones shrink less than twentyfold.
pub fn plausible_size(packed: usize) -> u64 {
    (packed as u64).saturating_mul(100).max(64 << 20)
}

/// The content of an xz, zstd or gzip file; `None` for any other file.
pub fn unpack(file: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let decoder: Box<dyn Read> = match file {
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(liblzma::bufread::XzDecoder::new(file)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(file)?),
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::GzDecoder::new(file)),
        _ => return Ok(None),
    };
    let limit = plausible_size(file.len()).min(MAX_UNPACKED_BYTES);
    let mut content = Vec::new();
    if decoder.take(limit + 1).read_to_end(&mut content)? as u64 > limit {
        return Err(io::Error::other(format!("it unpacks to more than the limit of {} MB", limit >> 20)));
    }
    Ok(Some(content))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn output_of(script: &str) -> Vec<u8> {
        Command::new("sh").args(["-ec", script]).output().unwrap().stdout
    }

    #[test]
    fn each_format_unpacks_whole_or_not_at_all() {
        let original = output_of("seq 5000");
        assert_eq!(unpack(&original).unwrap(), None);
        for tool in ["xz --check=crc32", "zstd", "gzip"] {
            let packed = output_of(&format!("seq 5000 | {tool}"));
            assert_eq!(unpack(&packed).unwrap().unwrap(), original, "{tool}");
            assert!(unpack(&packed[..packed.len() / 2]).is_err(), "{tool}");
        }
    }

    #[test]
    fn a_bomb_is_refused() {
        let error = unpack(&output_of("head -c 100M /dev/zero | zstd -1")).unwrap_err();
        assert!(error.to_string().contains("limit of 64 MB"));
    }
}
