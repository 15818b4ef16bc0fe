//! Stacks that are deeper than the kernel copies.
//!
//! Only a stopped thread shows all of its stack as it is. So a sample that was cut is held back,
//! its thread is stopped now and then while it gives such samples, and each is recorded with the
//! whole stack of a like stop. No stack is ever joined from two moments.

mod matching;

use prof_protocol::raw::{Ending, Location};
use prof_record::Taken;
use prof_unwind::{Memory, Registers, StackCopy};
use rustc_hash::FxHashMap;

use matching::{Cut, Exact, Pool};

use crate::clock::{self, MILLISECOND_NS};
use crate::observer::Change;
use crate::procfs::Stat;
use crate::ptrace::{Pace, Stopped, Stopper};
use crate::sampler::Whom;
use crate::stream::Stream;

/// A cut sample waits this long for its stand-in, at most.
const HOLD_NS: u64 = 400 * MILLISECOND_NS;
/// For this long after a cut sample, its thread is stopped whenever a look finds it running. Looks
/// are even in time, so that code which runs in bursts gets its share of them.
const WATCH_NS: u64 = 60 * MILLISECOND_NS;
/// The same, where the interval is long.
const WATCH_INTERVALS: u64 = 3;
/// Beyond this many frames in held samples, they are settled at once.
const MAX_HELD_FRAMES: usize = 1 << 18;
const MAX_THREADS: usize = 256;
/// The most threads that are stopped at one look, which bounds the agent's own work.
const MAX_STOPS_AT_ONCE: usize = 4;

struct Watched {
    pid: u32,
    held: Vec<Cut>,
    pool: Pool,
    /// Until when it is watched. 0 unless its latest sample was cut.
    watch_until_ns: u64,
    looked_ns: u64,
    /// When a stop was last refused, as it is under a debugger.
    refused_ns: Option<u64>,
}

pub struct Deep {
    threads: FxHashMap<u32, Watched>,
    max_threads: usize,
    stopper: Stopper,
    pace: Pace,
    interval_ns: u64,
    /// A copy of nearly this size ended at the limit.
    copy_limit: u64,
    look_ns: u64,
    watch_until_ns: u64,
    held_frames: usize,
}

/// Shows each address that is read to `note`.
struct Noted<'a, M, F>(&'a mut M, F);

impl<M: Memory, F: FnMut(u64)> Memory for Noted<'_, M, F> {
    #[inline]
    fn read(&mut self, address: u64, into: &mut [u8]) -> bool {
        self.1(address);
        self.0.read(address, into)
    }
}

impl Deep {
    pub fn new(whom: &Whom, interval_ns: u64, copy_limit: u64) -> Deep {
        Deep {
            threads: FxHashMap::default(),
            // Processes that the user did not name are never stopped.
            max_threads: if matches!(whom, Whom::Everyone) { 0 } else { MAX_THREADS },
            stopper: Stopper::default(),
            pace: Pace::new(interval_ns.max(MILLISECOND_NS), true),
            interval_ns,
            copy_limit,
            look_ns: 0,
            watch_until_ns: 0,
            held_frames: 0,
        }
    }

    /// Unwinds a sample, and records it or holds it back. `frames` has its kernel frames.
    pub fn record(
        &mut self,
        taken: Taken,
        registers: &Registers,
        stack: &[u8],
        frames: &mut Vec<Location>,
        stream: &mut Stream,
    ) {
        let (kernel_frames, copied_bytes, mut last_read) = (frames.len(), stack.len() as u64, 0);
        let mut memory = Noted(&mut StackCopy { start: registers.sp(), bytes: stack }, |address| last_read = address);
        let ending = stream.recorder.unwind(taken.pid, taken.time_ns, registers, &mut memory, frames);
        if ending != Ending::StackCut
            || self.threads.len() >= self.max_threads && !self.threads.contains_key(&taken.tid)
        {
            if let Some(thread) = self.threads.get_mut(&taken.tid) {
                thread.watch_until_ns = 0;
            }
            return stream.record_unwound(taken, (frames, kernel_frames), ending, registers, || stack.to_vec());
        }
        let thread = self.threads.entry(taken.tid).or_insert_with(|| Watched {
            pid: taken.pid,
            held: Vec::new(),
            pool: Pool::default(),
            watch_until_ns: 0,
            looked_ns: 0,
            refused_ns: None,
        });
        // The kernel shortens the copy to make room for the rest of the record.
        let is_full = copied_bytes >= self.copy_limit - self.copy_limit / 16;
        thread.held.push(Cut {
            taken,
            frames: frames.clone(),
            kernel_frames,
            missing_slot: last_read,
            copied_bytes,
            is_full,
        });
        self.held_frames += frames.len();
        if thread.refused_ns.is_none_or(|refused_ns| refused_ns + HOLD_NS / 2 < taken.time_ns) {
            thread.watch_until_ns = taken.time_ns + WATCH_NS.max(WATCH_INTERVALS * self.interval_ns);
            self.watch_until_ns = self.watch_until_ns.max(thread.watch_until_ns);
        }
    }

    /// When the rings are to be read and [`Deep::work`] called, however little they hold.
    pub fn due_ns(&self) -> Option<u64> {
        (self.look_ns < self.watch_until_ns).then_some(self.look_ns)
    }

    pub fn is_due(&self, now_ns: u64) -> bool {
        self.due_ns().is_some_and(|due_ns| due_ns <= now_ns)
    }

    /// For after the samples up to `now_ns` were recorded.
    pub fn work(&mut self, now_ns: u64, stream: &mut Stream) {
        if self.is_due(now_ns) {
            self.look_ns = now_ns + self.pace.next_ns();
            self.request_stops(now_ns);
        }
        // Settling many at once lets them share out the exact samples fairly.
        let is_overdue = |thread: &Watched| thread.held.first().is_some_and(|cut| cut.taken.time_ns + HOLD_NS < now_ns);
        if self.held_frames > MAX_HELD_FRAMES {
            self.settle(|_| u64::MAX, stream);
        } else if self.threads.values().any(is_overdue) {
            self.settle(|_| now_ns - HOLD_NS / 2, stream);
        }
        self.threads.retain(|_, thread| !thread.held.is_empty() || !thread.pool.is_stale(now_ns));
    }

    pub fn child_changed(&mut self, tid: u32, status: i32, stream: &mut Stream) {
        let time_ns = clock::now_ns();
        self.stopper.child_changed(tid, status, |stopped| {
            if let Some(thread) = self.threads.get_mut(&tid).filter(|_| !stopped.has_waited) {
                exact_sample(thread.pid, time_ns, stopped, stream).into_iter().for_each(|exact| thread.pool.add(exact));
                self.pace.spent(clock::now_ns() - time_ns);
            }
        });
        self.stopper.take_findings().into_iter().for_each(|finding| stream.finding(finding));
    }

    /// Held samples are recorded while their process still has its name.
    pub fn before_change(&mut self, change: &Change, stream: &mut Stream) {
        let pid = match *change {
            Change::Exec { pid, .. } => pid,
            Change::Fork { pid, tid, .. } if pid == tid => pid,
            _ => return,
        };
        self.settle(|thread| if thread.pid == pid { u64::MAX } else { 0 }, stream);
        self.threads.retain(|_, thread| thread.pid != pid);
    }

    pub fn finish(&mut self, stream: &mut Stream) {
        self.watch_until_ns = 0;
        self.stopper.release_all();
        self.settle(|_| u64::MAX, stream);
    }

    fn request_stops(&mut self, now_ns: u64) {
        let watched = self.threads.iter_mut().filter(|(_, thread)| thread.watch_until_ns > now_ns);
        let mut wanted: Vec<_> = watched.filter(|(tid, _)| !self.stopper.is_busy_with(**tid)).collect();
        wanted.sort_unstable_by_key(|(_, thread)| thread.looked_ns);
        for (&tid, thread) in wanted.into_iter().take(MAX_STOPS_AT_ONCE) {
            thread.looked_ns = now_ns;
            if thread.pid != std::process::id()
                && Stat::read_thread(thread.pid, tid).is_some_and(|stat| stat.state == b'R')
            {
                thread.refused_ns = self.stopper.request(tid).err().map(|_| now_ns);
                if thread.refused_ns.is_some() {
                    thread.watch_until_ns = 0;
                }
            }
        }
    }

    /// Records each thread's held samples from before the time that `until_ns` gives for it.
    fn settle(&mut self, until_ns: impl Fn(&Watched) -> u64, stream: &mut Stream) {
        for thread in self.threads.values_mut() {
            let until_ns = until_ns(thread);
            let cuts: Vec<Cut> = thread.held.extract_if(.., |cut| cut.taken.time_ns < until_ns).collect();
            for (cut, exact) in cuts.iter().zip(thread.pool.assign(&cuts)) {
                self.held_frames -= cut.frames.len();
                match exact {
                    Some(exact) if cut.agrees_with(exact) => {
                        stream.record(
                            cut.taken,
                            &[&cut.frames[..cut.kernel_frames], &exact.frames].concat(),
                            Ending::Complete,
                        );
                    }
                    // The kernel was entered from elsewhere, so its frames do not belong to this stack.
                    Some(exact) => stream.record(cut.taken, &exact.frames, Ending::Complete),
                    None => stream.record(cut.taken, &cut.frames, Ending::StackCut),
                }
            }
        }
    }
}

fn exact_sample(pid: u32, time_ns: u64, stopped: &mut Stopped, stream: &mut Stream) -> Option<Exact> {
    let (mut frames, mut slots) = (Vec::new(), Vec::new());
    let mut memory = Noted(&mut stopped.memory, |address| slots.push(address));
    let ending = stream.recorder.unwind(pid, time_ns, &stopped.registers, &mut memory, &mut frames);
    // A slot on another stack, as beyond a signal handler's, is as far away as can be.
    let needed_bytes = slots.iter().map(|slot| slot.wrapping_sub(stopped.registers.sp()).saturating_add(1)).max()?;
    slots.sort_unstable();
    (ending == Ending::Complete).then_some(Exact { time_ns, frames, slots, needed_bytes, uses: 0 })
}
