//! Time off the CPU, as samples. A wait's sample has the time at which it ends, and its length as weight.

mod peek;
mod poller;
mod shortfall;

use prof_protocol::raw::{Ending, Location};
use prof_protocol::{Event, Unit};
use prof_record::Taken;

pub use peek::{Seen, peek};
pub use poller::Poller;

use crate::stream::Stream;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Blocked,
    Preempted,
}

#[derive(Clone)]
pub struct Stack {
    /// Innermost first. Empty where the stack is not known.
    pub frames: Vec<Location>,
    pub ending: Ending,
}

impl Default for Stack {
    fn default() -> Self {
        Stack { frames: Vec::new(), ending: Ending::StackCut }
    }
}

impl Stack {
    pub fn set(&mut self, frames: &[Location], ending: Ending) {
        frames.clone_into(&mut self.frames);
        self.ending = ending;
    }

    fn record(&self, taken: Taken, stream: &mut Stream) {
        match &self.frames[..] {
            [] => stream.record(taken, &[stream.recorder.unknown(0)], Ending::StackCut),
            frames => stream.record(taken, frames, self.ending),
        }
    }
}

/// A thread's samples of CPU time, and its preemptions, since the poller last took them.
#[derive(Default)]
pub struct Sampled {
    pub latest: Stack,
    pub weight: u64,
    pub preemptions: u64,
}

/// One thread's waits.
pub struct Account {
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    /// By cause: all that was charged.
    waited_ns: [u64; 2],
    /// Each thread starts at another point of the interval, so that short threads get their due on average.
    phase: u64,
}

impl Account {
    pub fn new(pid: u32, tid: u32) -> Self {
        Account { pid, tid, cpu: 0, waited_ns: [0; 2], phase: fastrand::u64(..) }
    }

    fn taken(&self, time_ns: u64, event: u32, weight: u64) -> Taken {
        Taken { time_ns, pid: self.pid, tid: self.tid, cpu: self.cpu, event, weight }
    }
}

/// Samples a thread's waiting time as the clock samples its CPU time: once in each interval of it. So a
/// million short waits cost no more data than their sum.
#[derive(Clone, Copy)]
pub struct Ledger {
    pub interval_ns: u64,
    /// The number of the first of [`events`](Self::events).
    pub first_event: u32,
}

impl Ledger {
    /// In the order of [`Cause`].
    pub fn events(self) -> [Event; 2] {
        let event = |(name, unit): (&str, Unit)| Event { name: name.to_owned(), unit, period: self.interval_ns };
        [("blocked", Unit::Blocked), ("preempted", Unit::Preempted)].map(event)
    }

    pub fn charge(
        self,
        account: &mut Account,
        cause: Cause,
        length_ns: u64,
        end_ns: u64,
        stack: &Stack,
        stream: &mut Stream,
    ) {
        // A sampler may be watching some time before the collection starts.
        let length_ns = length_ns.min(end_ns.saturating_sub(stream.start_ns));
        let phase_ns = account.phase % self.interval_ns;
        let intervals = |waited_ns: u64| (waited_ns + phase_ns) / self.interval_ns;
        let waited_ns = &mut account.waited_ns[cause as usize];
        let weight = intervals(*waited_ns + length_ns) - intervals(*waited_ns);
        *waited_ns += length_ns;
        if weight > 0 {
            stack.record(account.taken(end_ns, self.first_event + cause as u32, weight), stream);
        }
    }
}
