//! Lists of names in messages.

use crate::procfs::Stat;

const MOST_PROCESSES: usize = 8;

/// `a, b, and 3 more`
pub fn abridged(mut names: Vec<String>, most: usize) -> String {
    if names.len() > most {
        let others = names.drain(most..).count();
        names.push(format!("and {others} more"));
    }
    names.join(", ")
}

/// `app (pid 7), helper (pid 9)`
pub fn of_processes(processes: &[Stat]) -> String {
    abridged(processes.iter().map(|it| format!("{} (pid {})", it.name, it.pid)).collect(), MOST_PROCESSES)
}
