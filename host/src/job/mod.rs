//! prof as one rank of a parallel job: who it is, which folder it shares, and who finalizes.
//!
//! Ranks talk through the result folder alone, and only by steps that are atomic on NFS and Lustre:
//! `mkdir`, exclusive creation and `rename`.

mod escort;
mod folder;
mod member;
mod team;

pub use escort::{adopt_orphans, may_have_launched, run_unprofiled, wait_for_orphan};
pub use member::Member;
pub use team::{Duty, Team};
