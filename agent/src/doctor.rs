//! What works on this target, for `prof doctor`.

pub fn checks() -> Vec<prof_protocol::Check> {
    Vec::new()
}
