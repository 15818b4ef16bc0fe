//! Writes a file so that a failure leaves its earlier content.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result};

/// The file is rewritten in place. Renaming a draft over it would lose its links and owner, and `/dev/stdout`.
pub fn on_success<T>(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
    if !fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() > 0) {
        return write(&mut File::create(path)?);
    }
    let mut file = File::options().write(true).open(path)?;
    let mut draft = tempfile::tempfile().context("cannot make a draft; set TMPDIR to a writable folder")?;
    let value = write(&mut draft)?;
    let size = draft.stream_position()?;
    // A full disk must show before the first old byte is overwritten.
    let old_size = file.seek(io::SeekFrom::End(0))?;
    if let Err(error) = io::copy(&mut io::repeat(0).take(size.saturating_sub(old_size)), &mut file) {
        file.set_len(old_size)?;
        return Err(error.into());
    }
    file.rewind()?;
    draft.rewind()?;
    io::copy(&mut draft, &mut file)?;
    file.set_len(size)?;
    Ok(value)
}
