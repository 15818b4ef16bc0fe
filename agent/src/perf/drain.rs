//! Empties the rings on a thread of its own, which never waits on unwinding or on the pipe.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use rustc_hash::FxHashSet;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};

use super::events::{Events, Rings};
use super::plan::{Feature, Plan};
use super::record::{Layout, Report, Samples};
use super::stack_tops::StackTops;
use crate::clock::{self, MILLISECOND_NS};
use crate::inbox::Waker;
use crate::observer::{Change, Observer};
use crate::sampler::{Request, Whom};
use crate::{procfs, sys};

/// Bytes that may wait for the unwinder, at least. Samples beyond are counted as lost.
const MIN_WAITING_BYTES: usize = 8 << 20;
/// With less room than the longest record, a ring may have dropped one. The kernel says so only
/// with the next record, which may never come.
const LONGEST_REPORT_BYTES: usize = 4096 + 128;
const UNWATCHED_REPORT_NS: u64 = 2 * MILLISECOND_NS;

/// Waking the unwinder is dear, so it sleeps this long unless that many bytes wait.
const UNWINDER_NAP_NS: u64 = 18 * MILLISECOND_NS;
const WORTH_WAKING_BYTES: usize = 512 << 10;

const STOP: u64 = 0;
const SAMPLES: u64 = 1;
const REPORTS: u64 = 2;

/// What the rings gave since it was last taken. Times are on the agent's clock.
#[derive(Default)]
pub struct Batch {
    pub samples: Samples,
    /// Holds every change that one of the samples depends on, and perhaps later ones.
    pub changes: Vec<(u64, Change)>,
    /// No sample older than this is still to come.
    pub horizon_ns: u64,
    /// Samples of CPU time that were read, but had no room.
    pub dropped: u64,
    /// The same of further events, which give way first.
    pub dropped_further: u64,
}

struct Drain {
    rings: Rings,
    batch: Batch,
    max_waiting_bytes: usize,
    min_report_room: usize,
    layout: Layout,
    timed_reports: bool,
    /// What to add to the kernel's times. Without a common clock, the first record sets it.
    clock_offset_ns: Option<u64>,
    newest_ns: u64,
    observer: Observer,
    whom: Whom,
    follow_children: bool,
    known_pids: FxHashSet<u32>,
}

pub struct Drainer {
    drain: Arc<Mutex<Drain>>,
    stop: Waker,
    thread: Option<JoinHandle<()>>,
}

impl Drainer {
    pub fn start(events: &Events, rings: Rings, plan: &Plan, request: &Request) -> io::Result<Self> {
        let stop = Waker::new()?;
        let watched = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        // By edge, for an event whose thread has exited stays readable.
        let flags = EventFlags::IN | EventFlags::ET;
        epoll::add(&watched, &stop, EventData::new_u64(STOP), flags)?;
        for (events, token) in [(&events.sampling, SAMPLES), (&events.reporting, REPORTS)] {
            events.iter().try_for_each(|event| epoll::add(&watched, event, EventData::new_u64(token), flags))?;
        }
        let mut drain = Drain {
            max_waiting_bytes: MIN_WAITING_BYTES.max(rings.sampling.len() * plan.ring_bytes() / 2),
            min_report_room: LONGEST_REPORT_BYTES.min(plan.report_ring_bytes() / 4),
            rings,
            batch: Batch::default(),
            layout: Layout { register_mask: plan.register_mask(), events: events.ids.clone(), ..Layout::default() },
            timed_reports: plan.has(Feature::TimedReports),
            clock_offset_ns: plan.has(Feature::MonotonicClock).then_some(0),
            newest_ns: 0,
            observer: request.observer.clone(),
            whom: request.whom.clone(),
            follow_children: request.follow_children,
            known_pids: FxHashSet::default(),
        };
        if !matches!(request.whom, Whom::Suspended(_)) {
            drain.read_processes(0);
        }
        let drain = Arc::new(Mutex::new(drain));
        let (shared, session) = (Arc::clone(&drain), request.waker.clone());
        let timeout_ns = (!plan.keep_report_descriptors).then_some(UNWATCHED_REPORT_NS);
        let thread = thread::Builder::new()
            .name("drain".into())
            .spawn(move || watch(&watched, timeout_ns, &shared, &session))?;
        Ok(Drainer { drain, stop, thread: Some(thread) })
    }

    /// Reads the rings now, however little they hold.
    pub fn drain_now(&self) {
        let mut drain = lock(&self.drain);
        let before_ns = clock::now_ns();
        drain.read_samples();
        if drain.clock_offset_ns == Some(0) {
            drain.newest_ns = drain.newest_ns.max(before_ns);
            drain.batch.horizon_ns = drain.batch.horizon_ns.max(before_ns);
        }
    }

    /// Exchanges a used batch, whose buffers serve again, for the current one.
    pub fn swap(&self, used: &mut Batch) {
        used.samples.clear();
        (used.dropped, used.dropped_further) = (0, 0);
        std::mem::swap(used, &mut lock(&self.drain).batch);
    }
}

impl Drop for Drainer {
    fn drop(&mut self) {
        self.stop.wake();
        self.thread.take().map(JoinHandle::join);
    }
}

fn lock(drain: &Mutex<Drain>) -> MutexGuard<'_, Drain> {
    drain.lock().unwrap_or_else(PoisonError::into_inner)
}

fn watch(watched: &OwnedFd, timeout_ns: Option<u64>, drain: &Mutex<Drain>, session: &Waker) {
    sys::wake_promptly();
    sys::preempt_others();
    let mut woken_ns = 0;
    let mut ready = Vec::with_capacity(64);
    loop {
        ready.clear();
        let _ = epoll::wait(watched, spare_capacity(&mut ready), timeout_ns.map(clock::timespec).as_ref());
        match ready.iter().map(|event| event.data.u64()).min() {
            Some(STOP) => return,
            Some(SAMPLES) => {
                let (mut drain, now_ns) = (lock(drain), clock::now_ns());
                drain.read_samples();
                let is_due = now_ns > woken_ns + UNWINDER_NAP_NS || drain.batch.samples.bytes() > WORTH_WAKING_BYTES;
                drop(drain);
                if is_due {
                    woken_ns = now_ns;
                    session.wake();
                }
            }
            _ => lock(drain).read_reports(),
        }
    }
}

impl Drain {
    /// Reports are read after the samples are marked, so that they include all that happened before any of those.
    fn read_samples(&mut self) {
        self.batch.horizon_ns = self.newest_ns;
        self.rings.sampling.iter_mut().for_each(|(_, ring)| ring.mark());
        self.read_reports();
        let Batch { samples, dropped, dropped_further, .. } = &mut self.batch;
        let first = samples.list.len();
        for (cpu, ring) in &mut self.rings.sampling {
            ring.drain(|record| {
                let count = samples.list.len();
                samples.read(record, *cpu, &mut self.layout);
                if samples.bytes() > self.max_waiting_bytes {
                    if samples.list.last().is_some_and(|sample| sample.event != 0) {
                        *dropped_further += samples.truncate(count);
                    } else if self.layout.events.is_empty() || samples.bytes() > 2 * self.max_waiting_bytes {
                        *dropped += samples.truncate(count);
                    }
                }
            });
        }
        for index in first..self.batch.samples.list.len() {
            self.batch.samples.list[index].time_ns = self.on_own_clock(self.batch.samples.list[index].time_ns);
        }
    }

    fn read_reports(&mut self) {
        let mut reports = Vec::new();
        let mut gaps = Vec::new();
        self.rings.reporting.iter_mut().for_each(|ring| ring.mark());
        for ring in &mut self.rings.reporting {
            if ring.drain(|record| reports.extend(Report::read(record, self.timed_reports))) < self.min_report_room {
                gaps.push(reports.last().and_then(|&(time_ns, _)| time_ns));
            }
        }
        if self.timed_reports {
            reports.sort_by_key(|&(time_ns, _)| time_ns);
        }
        for (time_ns, report) in reports {
            let time_ns = time_ns.map_or(self.newest_ns, |time_ns| self.on_own_clock(time_ns));
            self.witness(time_ns, report);
        }
        if let Some(time_ns) = gaps.into_iter().min() {
            let time_ns = time_ns.map_or(self.newest_ns, |time_ns| self.on_own_clock(time_ns));
            self.read_processes(time_ns);
        }
    }

    fn witness(&mut self, time_ns: u64, report: Report) {
        let changes = &mut self.batch.changes;
        match report {
            Report::Mapped { pid, tid, region } => {
                self.observer.mapped(time_ns, pid, tid, &region, |change| changes.push((time_ns, change)));
            }
            Report::Change(change) => {
                match change {
                    Change::Fork { pid, parent_pid, .. } if pid == parent_pid => _ = self.known_pids.insert(pid),
                    Change::Fork { pid, .. } | Change::Exec { pid, .. } => {
                        self.known_pids.insert(pid);
                        self.layout.stack_tops.started(pid, time_ns);
                    }
                    Change::Exit { pid, tid } if pid == tid => {
                        self.known_pids.remove(&pid);
                        self.layout.stack_tops.ended(pid);
                    }
                    _ => {}
                }
                self.observer.witness(time_ns, &change);
                changes.push((time_ns, change));
            }
        }
    }

    /// Learns from `/proc` what no report told, for the time from `since_ns` on.
    fn read_processes(&mut self, since_ns: u64) {
        let descendants = |root| procfs::descendants(root).into_iter().map(|stat| stat.pid);
        let mut pids = std::mem::take(&mut self.known_pids);
        self.layout.stack_tops = StackTops::default();
        match &self.whom {
            Whom::Everyone => pids.extend(procfs::pids()),
            Whom::Running(roots) if since_ns == 0 || !self.follow_children => pids.extend(roots),
            Whom::Running(roots) => pids.extend(roots.iter().flat_map(|&root| descendants(root).chain([root]))),
            Whom::Suspended(_) => pids.extend(descendants(std::process::id())),
        }
        for pid in pids {
            let snapshot = self.observer.snapshot(pid);
            if !snapshot.threads.is_empty() {
                self.known_pids.insert(pid);
                self.layout.stack_tops.started(pid, snapshot.read_ns);
            }
            // Twice, because a fork or exec that another CPU did report would undo the first.
            self.batch.changes.push((since_ns, Change::Snapshot(snapshot.clone())));
            self.batch.changes.push((snapshot.read_ns, Change::Snapshot(snapshot)));
        }
    }

    fn on_own_clock(&mut self, kernel_ns: u64) -> u64 {
        let offset_ns = *self.clock_offset_ns.get_or_insert_with(|| clock::now_ns().wrapping_sub(kernel_ns));
        let time_ns = kernel_ns.wrapping_add(offset_ns);
        self.newest_ns = self.newest_ns.max(time_ns);
        time_ns
    }
}
