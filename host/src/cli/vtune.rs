//! VTune's command line, translated onto prof's own.

use std::ffi::OsString;

/// Returns a native command line as it is.
pub fn translate(arguments: Vec<OsString>) -> Result<Vec<OsString>, clap::Error> {
    Ok(arguments)
}
