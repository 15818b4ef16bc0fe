//! Sends the agent the unwind tables that a stripped module lacks, from the search dirs.

use std::sync::Arc;
use std::thread;

use prof_protocol::link::{HostLink, MAX_PACKET_BYTES};
use prof_protocol::{HostMessage, Module};

use crate::locate::SearchDirs;

/// Answers on a thread of its own, since a search can take long.
pub fn answer(module: Module, search: Arc<SearchDirs>, link: HostLink) {
    // Without a thread there is no answer, which the agent does not wait for long.
    let _ = thread::Builder::new().spawn(move || {
        let found = search.find(&module).and_then(|located| located.debug_frame());
        let debug_frame = found.filter(|bytes| bytes.len() <= MAX_PACKET_BYTES / 2).unwrap_or_default();
        tracing::debug!("{} bytes of unwind tables for {}", debug_frame.len(), module.name());
        link.send(HostMessage::Tables { module, debug_frame });
    });
}
