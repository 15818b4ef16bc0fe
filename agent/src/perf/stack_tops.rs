//! Where the main stacks of processes end. Above lie arguments and environment, often most of a sample's copy.

use rustc_hash::FxHashMap;

use crate::procfs::Stat;

/// Looking a top up costs as much as copying this many samples whole.
const SAMPLES_BEFORE_LOOKING: u32 = 16;
/// A dynamic linker that is run as a command drops some arguments, and starts the program that much higher.
const SLACK_BYTES: u64 = 256;

#[derive(Default)]
struct Program {
    since_ns: u64,
    samples: u32,
    /// 0 while it is not known.
    top: u64,
}

#[derive(Default)]
pub struct StackTops(FxHashMap<u32, Program>);

impl StackTops {
    /// How much of a copy from `sp` up can hold frames.
    pub fn useful_bytes(&mut self, pid: u32, time_ns: u64, sp: u64) -> usize {
        let Some(program) = self.0.get_mut(&pid) else { return usize::MAX };
        program.samples = program.samples.saturating_add(1);
        if program.samples == SAMPLES_BEFORE_LOOKING {
            program.top = Stat::read(pid).map_or(0, |stat| stat.stack_start);
        }
        let below_top = program.top.checked_sub(sp).filter(|_| time_ns > program.since_ns);
        below_top.and_then(|bytes| (bytes + SLACK_BYTES).try_into().ok()).unwrap_or(usize::MAX)
    }

    pub fn started(&mut self, pid: u32, since_ns: u64) {
        self.0.insert(pid, Program { since_ns, ..Program::default() });
    }

    pub fn ended(&mut self, pid: u32) {
        self.0.remove(&pid);
    }
}
