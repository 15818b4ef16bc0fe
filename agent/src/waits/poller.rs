//! Waits without any privilege. The scheduler's own sums say how long each thread was off the CPU, and a
//! look at the blocked threads every few milliseconds says where.

use std::fs::{self, File};
use std::io;

use prof_protocol::raw::Ending;
use prof_protocol::{Event, Finding};
use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};

use super::shortfall::Shortfall;
use super::{Account, Cause, Ledger, Seen, Stack, peek};
use crate::clock::{self, MILLISECOND_NS};
use crate::procfs::Sums;
use crate::sampler::Sampler;
use crate::stream::Stream;

const SHORTEST_GAP_NS: u64 = 2 * MILLISECOND_NS;
/// Looks are spaced so that they take one part in this many of a CPU.
const COST_SHARE: u64 = 20;
/// Blocked time that no look saw goes to the next wait that is seen, up to this many gaps of it. More than
/// that is rarely a wait: a hypervisor's stolen time looks the same.
const MAX_CARRIED_GAPS: u64 = 6;
/// A wait that goes on is recorded this often.
const SLICE_NS: u64 = 200 * MILLISECOND_NS;

struct Watched {
    account: Account,
    file: Option<File>,
    sums: Option<Sums>,
    seen: Seen,
    looked_ns: u64,
    /// Where it was last seen blocked.
    stack: Stack,
    /// Whether `stack` gets a second look, since its code may have been mapped after the last news.
    is_doubtful: bool,
    /// Its latest sample, if that came after its last wait.
    running_at: Option<Stack>,
    /// Preempted time that waits for such a sample.
    unplaced_ns: u64,
    /// Time off the CPU that has no stack yet. Negative where a guess was too high.
    owed_ns: i64,
    /// Blocked time of `stack` that is not yet recorded.
    unrecorded_ns: u64,
    shortfall: Shortfall,
}

pub struct Poller {
    /// `None` where only switches are wanted.
    ledger: Option<Ledger>,
    switch_event: Option<u32>,
    /// The sampling interval, where ticks that fall into the kernel give no sample.
    user_tick_ns: Option<u64>,
    has_sums: bool,
    threads: FxHashMap<u32, Watched>,
    spare_descriptors: usize,
    /// `None` while sampling is paused.
    pub due_ns: Option<u64>,
    /// When the looks began or resumed.
    since_ns: u64,
    was_denied: bool,
}

impl Poller {
    /// With a `switch_event`, a thread's context switches are recorded too, as that event.
    pub fn new(ledger: Option<Ledger>, switch_event: Option<u32>, user_tick_ns: Option<u64>, paused: bool) -> Self {
        let pid = std::process::id();
        Poller {
            ledger,
            switch_event,
            user_tick_ns,
            has_sums: Sums::open(pid, pid).as_ref().and_then(Sums::read).is_some_and(|sums| sums.turns > 0),
            threads: FxHashMap::default(),
            spare_descriptors: getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize / 8),
            due_ns: (!paused).then_some(0),
            since_ns: clock::now_ns(),
            was_denied: false,
        }
    }

    pub fn events(&self) -> impl Iterator<Item = Event> {
        self.ledger.into_iter().flat_map(Ledger::events).take(if self.has_sums { 2 } else { 1 })
    }

    pub fn look(&mut self, sampler: &mut dyn Sampler, stream: &mut Stream) {
        let began_ns = clock::own_cpu_ns();
        if self.due_ns.is_none() {
            self.since_ns = clock::now_ns();
        }
        stream.sampled.get_or_insert_default();
        let mut before = std::mem::take(&mut self.threads);
        for (pid, tid) in stream.recorder.living_threads() {
            let mut thread = before.remove(&tid).unwrap_or_else(|| Watched::new(pid, tid));
            self.look_at(&mut thread, sampler, stream);
            self.threads.insert(tid, thread);
        }
        before.into_values().for_each(|gone| gone.finish(self.ledger, stream));
        stream.sampled.get_or_insert_default().retain(|tid, _| self.threads.contains_key(tid));
        let gap_ns = SHORTEST_GAP_NS.max(COST_SHARE * (clock::own_cpu_ns() - began_ns).min(5 * MILLISECOND_NS));
        self.due_ns = Some(clock::now_ns() + clock::varied(gap_ns));
    }

    /// Records all that is known, and forgets the threads until the next look.
    pub fn stop(&mut self, stream: &mut Stream) {
        self.threads.drain().for_each(|(_, thread)| thread.finish(self.ledger, stream));
        self.due_ns = None;
    }

    fn look_at(&mut self, thread: &mut Watched, sampler: &mut dyn Sampler, stream: &mut Stream) {
        let sums = if self.has_sums { thread.read_sums(self.threads.len() < self.spare_descriptors) } else { None };
        let now_ns = clock::now_ns();
        if let (None, Some(Sums { running_ns, runnable_ns, .. })) = (thread.sums, sums)
            && running_ns + runnable_ns < now_ns - self.since_ns
        {
            // It was born since the looks began, so all its sums count.
            let at_the_latest_ns = now_ns - running_ns - runnable_ns;
            let born_ns = stream.recorder.born_ns(thread.account.pid, thread.account.tid).unwrap_or(at_the_latest_ns);
            (thread.sums, thread.looked_ns) = (Some(Sums::default()), born_ns.clamp(self.since_ns, at_the_latest_ns));
        }
        let (gap_ns, earlier) = (now_ns - thread.looked_ns, std::mem::replace(&mut thread.sums, sums));
        let was_blocked = thread.seen == Seen::Blocked;
        let has_not_run = sums.is_some() && sums == earlier;
        if has_not_run && thread.seen != Seen::Unsure && !thread.is_doubtful {
            thread.looked_ns = now_ns;
            if was_blocked {
                thread.unrecorded_ns += gap_ns;
            } else {
                thread.owed_ns += gap_ns as i64;
            }
            if thread.unrecorded_ns >= SLICE_NS {
                thread.record(self.ledger, stream);
            }
            return;
        }
        let mut stack = Stack::default();
        sampler.learn_code(thread.account.pid, thread.account.tid, stream);
        let seen = peek(&mut thread.account, &mut stack, stream);
        let is_blocked = seen == Seen::Blocked;
        thread.is_doubtful = is_blocked && stack.ending == Ending::UnknownCode && !has_not_run;
        if is_blocked && stack.frames.is_empty() && !self.was_denied && is_denied(&thread.account) {
            self.was_denied = true;
            stream.finding(denied());
        }
        let step = sums.zip(earlier).map_or(Sums::default(), |(now, then)| now.since(then));
        if earlier.is_some() || is_blocked && !self.has_sums {
            thread.owed_ns += gap_ns as i64 - step.running_ns as i64;
        }
        let preempted_ns = thread.take_owed(step.runnable_ns);
        if was_blocked {
            // The rest of the old wait. Between two waits, nothing tells whose time is whose.
            let limit_ns = if is_blocked { thread.owed_ns.max(0) as u64 / 2 } else { gap_ns };
            thread.unrecorded_ns += thread.take_owed(limit_ns.min(gap_ns));
        }
        thread.record(self.ledger, stream);
        (thread.seen, thread.looked_ns) = (seen, now_ns);
        let (sampled, preemptions) = thread.take_samples(stream);
        // The first turn after a wait was waited for where the thread woke.
        let woken_ns = if was_blocked { preempted_ns / step.turns.max(1) } else { 0 };
        if let Some(ledger) = self.ledger {
            ledger.charge(&mut thread.account, Cause::Preempted, woken_ns, now_ns, &thread.stack, stream);
        }
        thread.unplaced_ns += preempted_ns - woken_ns;
        if is_blocked || thread.running_at.is_some() {
            thread.place(self.ledger, stream);
        }
        let has_waited = was_blocked || is_blocked;
        if let Some(tick_ns) = self.user_tick_ns {
            thread.make_good(step.running_ns, sampled, if has_waited { 0 } else { preemptions }, tick_ns, stream);
        }
        if is_blocked {
            thread.unrecorded_ns = thread.take_owed(MAX_CARRIED_GAPS * gap_ns);
            (thread.stack, thread.running_at, thread.owed_ns) = (stack, None, 0);
        }
        if let Some(event) = self.switch_event.filter(|_| step.turns > 0) {
            let stack = thread.running_at.as_ref().filter(|_| !has_waited).unwrap_or(&thread.stack);
            stack.record(thread.account.taken(now_ns, event, step.turns), stream);
        }
    }
}

impl Watched {
    fn new(pid: u32, tid: u32) -> Self {
        Watched {
            account: Account::new(pid, tid),
            file: None,
            sums: None,
            seen: Seen::Unsure,
            looked_ns: clock::now_ns(),
            stack: Stack::default(),
            is_doubtful: false,
            running_at: None,
            unplaced_ns: 0,
            owed_ns: 0,
            unrecorded_ns: 0,
            shortfall: Shortfall::default(),
        }
    }

    fn read_sums(&mut self, keep_open: bool) -> Option<Sums> {
        let Account { pid, tid, .. } = self.account;
        let file = self.file.take().or_else(|| Sums::open(pid, tid))?;
        let sums = Sums::read(&file).filter(|sums| sums.turns > 0)?;
        self.file = keep_open.then_some(file);
        Some(sums)
    }

    /// Returns the weight of the samples since the last call, and the number of preemptions.
    fn take_samples(&mut self, stream: &mut Stream) -> (u64, u64) {
        let sampled = stream.sampled.as_mut().and_then(|threads| threads.remove(&self.account.tid)).unwrap_or_default();
        if sampled.weight > 0 {
            self.running_at = Some(sampled.latest);
        }
        (sampled.weight, sampled.preemptions)
    }

    /// A thread without a sample since its last wait has hardly left that place.
    fn place(&mut self, ledger: Option<Ledger>, stream: &mut Stream) {
        let (length_ns, stack) =
            (std::mem::take(&mut self.unplaced_ns), self.running_at.as_ref().unwrap_or(&self.stack));
        if let Some(ledger) = ledger {
            ledger.charge(&mut self.account, Cause::Preempted, length_ns, self.looked_ns, stack, stream);
        }
    }

    fn make_good(&mut self, running_ns: u64, sampled: u64, preemptions: u64, tick_ns: u64, stream: &mut Stream) {
        let weight = self.shortfall.settle(running_ns, sampled, preemptions, tick_ns);
        if let Some(stack) = self.running_at.as_ref().filter(|_| weight > 0) {
            stack.record(self.account.taken(self.looked_ns, 0, weight), stream);
            // The shortfall has counted it.
            self.take_samples(stream);
        }
    }

    fn finish(mut self, ledger: Option<Ledger>, stream: &mut Stream) {
        self.take_samples(stream);
        self.place(ledger, stream);
        self.record(ledger, stream);
    }

    fn take_owed(&mut self, limit_ns: u64) -> u64 {
        let taken_ns = limit_ns.min(self.owed_ns.max(0) as u64);
        self.owed_ns -= taken_ns as i64;
        taken_ns
    }

    fn record(&mut self, ledger: Option<Ledger>, stream: &mut Stream) {
        let length_ns = std::mem::take(&mut self.unrecorded_ns);
        if let Some(ledger) = ledger {
            ledger.charge(&mut self.account, Cause::Blocked, length_ns, self.looked_ns, &self.stack, stream);
        }
    }
}

/// A thread that is exiting has no stack either.
fn is_denied(account: &Account) -> bool {
    let refusal = fs::read(format!("/proc/{}/task/{}/syscall", account.pid, account.tid));
    refusal.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

fn denied() -> Finding {
    let message = "Some waits have no stack, because prof may not read their threads in /proc. Collect as root, \
                   or let prof launch the program.";
    Finding::new("wait-stacks-hidden", message)
}
