//! Follows each thread on and off the CPU, to time its waits and to count the threads that run at once.

use rustc_hash::FxHashMap;

use super::record::{Sample, Switch};
use crate::clock::SECOND_NS;
use crate::observer::Change;
use crate::stream::Stream;
use crate::waits::{self, Account, Cause, Ledger, Stack};

/// The last switch of a thread may follow its exit.
const REMEMBER_EXIT_NS: u64 = 2 * SECOND_NS;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unknown,
    Running,
    /// It is charged up to `since_ns`.
    Waiting {
        cause: Cause,
        since_ns: u64,
    },
    Exited {
        time_ns: u64,
    },
}

struct Task {
    account: Account,
    state: State,
    resumed_ns: u64,
    /// Where it waits, or is about to.
    stack: Stack,
    /// Whether `stack` is that of a switch that is still to come.
    is_leaving: bool,
}

#[derive(Default)]
struct Concurrency {
    running: usize,
    /// `None` before the first thread, and while sampling is paused.
    counted_ns: Option<u64>,
    time_by_count_ns: Vec<u64>,
}

impl Concurrency {
    fn advance(&mut self, time_ns: u64) {
        let Some(counted_ns) = self.counted_ns.as_mut().filter(|counted_ns| **counted_ns < time_ns) else { return };
        self.time_by_count_ns.resize(self.time_by_count_ns.len().max(self.running + 1), 0);
        self.time_by_count_ns[self.running] += time_ns - std::mem::replace(counted_ns, time_ns);
    }

    fn set(&mut self, task: &mut Task, state: State, time_ns: u64) {
        self.advance(time_ns);
        self.counted_ns.get_or_insert(time_ns);
        self.running += usize::from(state == State::Running);
        self.running -= usize::from(std::mem::replace(&mut task.state, state) == State::Running);
    }
}

pub struct Switches {
    /// `None` where switches have no stacks, and waits are polled instead.
    ledger: Option<Ledger>,
    tasks: FxHashMap<u32, Task>,
    concurrency: Concurrency,
    /// How often a thread left its CPU.
    pub count: u64,
}

impl Task {
    fn new(pid: u32, tid: u32) -> Self {
        let account = Account::new(pid, tid);
        Task { account, state: State::Unknown, resumed_ns: 0, stack: Stack::default(), is_leaving: false }
    }

    fn charge_until(&mut self, until_ns: u64, ledger: Option<Ledger>, stream: &mut Stream) {
        if let (State::Waiting { cause, since_ns }, Some(ledger)) = (&mut self.state, ledger)
            && *since_ns < until_ns
        {
            ledger.charge(&mut self.account, *cause, until_ns - *since_ns, until_ns, &self.stack, stream);
            *since_ns = until_ns;
        }
    }
}

/// `None` for the idle task, and for a thread that has exited.
fn living(tasks: &mut FxHashMap<u32, Task>, pid: u32, tid: u32) -> Option<&mut Task> {
    let task = (tid != 0 && tid != u32::MAX).then(|| tasks.entry(tid).or_insert_with(|| Task::new(pid, tid)))?;
    (!matches!(task.state, State::Exited { .. })).then_some(task)
}

impl Switches {
    pub fn new(ledger: Option<Ledger>) -> Self {
        Switches { ledger, tasks: FxHashMap::default(), concurrency: Concurrency::default(), count: 0 }
    }

    pub fn concurrency_ns(&self) -> Vec<u64> {
        self.concurrency.time_by_count_ns.clone()
    }

    pub fn switch(&mut self, Switch { time_ns, pid, tid, cpu, leaves }: Switch, stream: &mut Stream) {
        let Some(task) = living(&mut self.tasks, pid, tid) else { return };
        let Some(cause) = leaves else {
            task.charge_until(time_ns, self.ledger, stream);
            task.resumed_ns = time_ns;
            return self.concurrency.set(task, State::Running, time_ns);
        };
        self.count += 1;
        if let Some(threads) = stream.sampled.as_mut().filter(|_| cause == Cause::Preempted) {
            threads.entry(tid).or_default().preemptions += 1;
        }
        task.account.cpu = cpu;
        if !std::mem::take(&mut task.is_leaving) {
            task.stack.frames.clear();
        }
        self.concurrency.set(task, State::Waiting { cause, since_ns: time_ns }, time_ns);
        // Rings are read one after another, so the end of a wait may come a batch before its start.
        if task.resumed_ns > time_ns {
            task.charge_until(task.resumed_ns, self.ledger, stream);
            self.concurrency.set(task, State::Running, time_ns);
        }
    }

    /// A sample shows that its thread runs, even where the switch was lost.
    pub fn sampled(&mut self, sample: &Sample) {
        let Some(task) = living(&mut self.tasks, sample.pid, sample.tid) else { return };
        if !matches!(task.state, State::Waiting { since_ns, .. } if since_ns >= sample.time_ns) {
            self.concurrency.set(task, State::Running, sample.time_ns);
        }
    }

    /// Where to put the stack with which a thread is about to leave its CPU.
    pub fn leaving(&mut self, sample: &Sample) -> Option<&mut Stack> {
        let task = living(&mut self.tasks, sample.pid, sample.tid)?;
        task.is_leaving = true;
        Some(&mut task.stack)
    }

    pub fn change(&mut self, time_ns: u64, change: &Change) {
        let mut replace = |pid, tid, state| {
            if let Some(mut old) = self.tasks.remove(&tid) {
                self.concurrency.set(&mut old, State::Unknown, time_ns);
            }
            self.concurrency.set(self.tasks.entry(tid).or_insert(Task::new(pid, tid)), state, time_ns);
        };
        match *change {
            Change::Fork { pid, tid, .. } => replace(pid, tid, State::Unknown),
            Change::Exit { pid, tid } => replace(pid, tid, State::Exited { time_ns }),
            Change::Exec { pid, .. } => {
                replace(pid, pid, State::Running);
                // Any thread may exec. It takes the first one's id, and its own never exits.
                for (_, mut task) in self.tasks.extract_if(|&tid, task| task.account.pid == pid && tid != pid) {
                    self.concurrency.set(&mut task, State::Unknown, time_ns);
                }
            }
            _ => {}
        }
    }

    /// Charges the waits that are still going on. Every switch before `time_ns` must have been seen.
    pub fn settle(&mut self, time_ns: u64, stream: &mut Stream) {
        self.concurrency.advance(time_ns);
        self.tasks.retain(|_, task| {
            task.charge_until(time_ns, self.ledger, stream);
            !matches!(task.state, State::Exited { time_ns: exit_ns } if exit_ns + REMEMBER_EXIT_NS < time_ns)
        });
    }

    pub fn pause(&mut self, time_ns: u64, stream: &mut Stream) {
        self.settle(time_ns, stream);
        self.tasks.clear();
        (self.concurrency.running, self.concurrency.counted_ns) = (0, None);
    }

    /// Finds the threads that were blocked when sampling began, of which no switch tells.
    pub fn resume(&mut self, time_ns: u64, stream: &mut Stream) {
        self.concurrency.counted_ns.get_or_insert(time_ns);
        if self.ledger.is_none() {
            return;
        }
        for (pid, tid) in stream.recorder.living_threads() {
            let unseen = living(&mut self.tasks, pid, tid).filter(|task| task.state == State::Unknown);
            if let Some(task) = unseen
                && waits::peek(&mut task.account, &mut task.stack, stream) == waits::Seen::Blocked
                && !task.stack.frames.is_empty()
            {
                task.state = State::Waiting { cause: Cause::Blocked, since_ns: time_ns };
            }
        }
    }
}
