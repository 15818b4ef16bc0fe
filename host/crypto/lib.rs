//! All that `libssh2-sys` uses of `openssl-sys`, with AWS-LC behind it.
//!
//! Building OpenSSL needs `make` and Perl, and the real crate's own route to AWS-LC needs CMake and libclang.
//! This way needs only a C compiler.

use aws_lc_sys as _;

/// AWS-LC sets itself up.
pub fn init() {}
