//! What prof's host and agent say to each other, and the raw sample stream.
//!
//! Nothing here opens a file or a socket: callers hand in readers and writers.

mod arch;
pub mod files;
pub mod launcher;
pub mod link;
mod message;
mod module;
mod note;
pub mod raw;
mod raw_stack;
mod readings;

pub use arch::Arch;
pub use message::*;
pub use module::*;
pub use note::*;
pub use raw_stack::*;
pub use readings::*;

/// The agent's first output. Whatever precedes it was printed by the target's login scripts.
pub const MAGIC: &[u8; 16] = b"\0prof-agent\x01\x02\x03\x04\n";

/// Changes with any change to the messages, so that a stale agent is refused and not misread.
pub const PROTOCOL: u32 = fingerprint(&[
    include_bytes!("arch.rs"),
    include_bytes!("files.rs"),
    include_bytes!("link/packet.rs"),
    include_bytes!("message.rs"),
    include_bytes!("module.rs"),
    include_bytes!("note.rs"),
    include_bytes!("readings.rs"),
    include_bytes!("raw_stack.rs"),
]);

/// FNV-1a, because it can run at compile time.
const fn fingerprint(sources: &[&[u8]]) -> u32 {
    let mut hash: u32 = 0x811c_9dc5;
    let mut source = 0;
    while source < sources.len() {
        let mut byte = 0;
        while byte < sources[source].len() {
            hash = (hash ^ sources[source][byte] as u32).wrapping_mul(0x0100_0193);
            byte += 1;
        }
        source += 1;
    }
    hash
}
