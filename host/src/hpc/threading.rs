//! What threads waited for, where, and how many ran at once.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::heaviest;
use super::occupancy::{Level, busy_spans, time_by_count};
use super::roles::{self, Role, name_of};
use crate::profile::{Columns, Function, NONE, Profile};
use crate::query::{Cost, Metric, Query, Selection, seconds};

const TOP_WAITS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum WaitKind {
    Lock,
    /// For another thread: a condition, semaphore, barrier, channel or join.
    Synchronization,
    Sleep,
    Io,
    Child,
    Other,
    Preempted,
}

/// Parts of function names, in the kernel and in libraries. The first line with a part in a stack's system
/// frames gives the kind, so what a library says of a futex comes before the futex.
const KINDS: &[(WaitKind, &[&str])] = &[
    (WaitKind::Io, &["io_schedule", "filemap_fault", "do_swap_page", "handle_mm_fault"]),
    (WaitKind::Sleep, &["nanosleep", "usleep", "::sleep", "sleep_for", "sigsuspend", "pause", "sigtimedwait"]),
    (WaitKind::Lock, &["mutex_lock", "mutex_timedlock", "mutex_clocklock", "lll_lock", "rwlock", "::mutex::", "flock"]),
    (WaitKind::Lock, &["critical", "set_lock", "_lock_wait", "setlk", "acquire_", "futex_lock_pi", "rwsem"]),
    (WaitKind::Synchronization, &["futex", "cond", "sem_", "semtimedop", "barrier", "join", "park", "mpmc"]),
    (WaitKind::Child, &["wait4", "waitid", "waitpid", "do_wait", "vfork", "posix_spawn"]),
    (WaitKind::Io, &["poll", "select", "read", "write", "recv", "send", "accept", "connect", "sync", "splice"]),
    (WaitKind::Io, &["open", "ioctl", "io_uring", "io_getevents", "getdents", "_IO_", "close", "unlink", "rename"]),
];

#[derive(Debug, Serialize)]
pub struct Threading {
    pub blocked_s: f64,
    /// `None` where the target's kernel does not tell.
    pub preempted_s: Option<f64>,
    /// Whether each wait was timed. Otherwise threads were looked at every few milliseconds.
    pub exact: bool,
    pub wait_kinds: Vec<KindTime>,
    pub top_waits: Vec<Wait>,
    /// In a job, the sum of each rank's own histogram.
    pub concurrency: Vec<Level>,
    #[serde(skip)]
    pub is_job: bool,
}

#[derive(Debug, Serialize)]
pub struct KindTime {
    pub kind: WaitKind,
    pub seconds: f64,
}

#[derive(Debug, Serialize)]
pub struct Wait {
    /// The program's own innermost function.
    pub function: String,
    /// What that had called, if it was blocked.
    pub call: Option<String>,
    pub kind: WaitKind,
    pub seconds: f64,
}

impl Threading {
    pub(super) fn new(profile: &Profile) -> Self {
        let columns = profile.columns();
        let roles = roles::roles(&columns);
        let (mut waits, mut rules) = (Vec::new(), FxHashMap::default());
        let [blocked_ns, preempted_ns] = [Metric::Blocked, Metric::Preempted].map(|metric| {
            let selection = Selection::new(profile, Query { metric, ..Query::default() });
            for (stack, Cost { amount: ns, .. }) in selection.stacks() {
                let (function, call, kind) = place(&columns, stack, &roles, &mut rules);
                let (call, kind) = if metric == Metric::Blocked { (call, kind) } else { (None, WaitKind::Preempted) };
                waits.push(((name_of(&columns, function), call.map(|call| name_of(&columns, call)), kind), ns));
            }
            selection.sampled().amount
        });
        let kinds = heaviest(waits.iter().map(|&((.., kind), ns)| (kind, ns)), usize::MAX);
        let wait = |((function, call, kind), ns): ((&str, Option<&str>, _), _)| Wait {
            function: function.to_owned(),
            call: call.map(str::to_owned),
            kind,
            seconds: seconds(ns),
        };
        Threading {
            blocked_s: seconds(blocked_ns),
            preempted_s: Metric::Preempted.is_measured(profile).then(|| seconds(preempted_ns)),
            exact: profile.run().streams.iter().filter_map(|it| it.totals.as_ref()).all(|it| !it.readings.waits_polled),
            wait_kinds: kinds.into_iter().map(|(kind, ns)| KindTime { kind, seconds: seconds(ns) }).collect(),
            top_waits: heaviest(waits, TOP_WAITS).into_iter().map(wait).collect(),
            concurrency: concurrency(profile),
            is_job: profile.run().streams.len() > 1,
        }
    }
}

/// The program's function, what it called, and what kind of wait that is. `rules` remembers each function's
/// first line of [`KINDS`].
fn place(
    columns: &Columns,
    stack: u32,
    roles: &[Role],
    rules: &mut FxHashMap<u32, usize>,
) -> (u32, Option<u32>, WaitKind) {
    let (mut own, mut call, mut runtime, mut rule) = (None, None, None, KINDS.len());
    for function in roles::functions_of(columns, stack) {
        let role = roles[function as usize];
        if role == Role::Program {
            own = Some(function);
            break;
        }
        let first_rule = || {
            // It holds "read".
            let name = name_of(columns, function).replace("thread", "");
            KINDS.iter().position(|(_, parts)| parts.iter().any(|part| name.contains(part))).unwrap_or(KINDS.len())
        };
        rule = rule.min(*rules.entry(function).or_insert_with(first_rule));
        if role != Role::System {
            runtime = Some(function);
        }
        if columns.functions[function as usize].kind == Function::USER {
            call = Some(function);
        }
    }
    let unnamed = if runtime.is_some() { WaitKind::Synchronization } else { WaitKind::Other };
    let kind = KINDS.get(rule).map_or(unnamed, |&(kind, _)| kind);
    let is_user = |&function: &u32| columns.functions[function as usize].kind == Function::USER;
    let innermost = || roles::functions_of(columns, stack).find(is_user);
    match own {
        Some(own) => (own, call, kind),
        None => (runtime.or_else(innermost).unwrap_or(NONE), None, kind),
    }
}

fn concurrency(profile: &Profile) -> Vec<Level> {
    let streams = &profile.run().streams;
    let seen =
        |stream: usize| Some(&streams[stream].totals.as_ref()?.readings.concurrency_ns).filter(|it| !it.is_empty());
    let mut estimated = vec![Vec::new(); streams.len()];
    if (0..streams.len()).any(|stream| seen(stream).is_none()) {
        for ((stream, _), spans) in busy_spans(&Selection::new(profile, Query::default()), |stream| stream, |_| true) {
            estimated[stream as usize].extend(spans);
        }
    }
    let mut all: Vec<u64> = Vec::new();
    for (index, spans) in estimated.iter().enumerate() {
        let mut times = seen(index).cloned().unwrap_or_else(|| time_by_count(spans));
        // The agent counts on for a moment after the run's end.
        let active_ns = streams[index].totals.as_ref().map_or(0, |it| it.elapsed_ns.saturating_sub(it.paused_ns));
        times[0] = times[1..].iter().fold(active_ns, |idle_ns, &ns| idle_ns.saturating_sub(ns));
        all.resize(all.len().max(times.len()), 0);
        all.iter_mut().zip(times).for_each(|(sum, ns)| *sum = sum.saturating_add(ns));
    }
    all.into_iter().enumerate().map(|(threads, ns)| Level { threads, seconds: seconds(ns) }).collect()
}
