//! Hardware events that are counted over the whole run, and not sampled.

use prof_protocol::{Counter, Quantity, Readings};
use rustix::io::Errno;

use super::abi::{self, Attr, Event, flag};
use super::events::threads_of;
use super::pmu::Pmus;
use super::source::{NO_COUNTERS, Selector, Source};
use crate::sampler::{Request, Whom};
use crate::{kernel, target};

/// An event that adds `factor` to its quantity.
#[derive(Clone, Copy)]
pub struct Term {
    pub name: &'static str,
    /// As `--event` takes it.
    pub event: &'static str,
    pub quantity: Quantity,
    pub factor: u32,
}

struct Opened {
    term: Term,
    /// For each thread or CPU, an event on each kind of core.
    events: Vec<Vec<Event>>,
}

pub struct Counters {
    opened: Vec<Opened>,
    refusals: Vec<(Quantity, String)>,
    flags: u64,
}

impl Counters {
    /// A quantity has all of its terms, or none and a refusal.
    pub fn start(terms: impl Iterator<Item = Term>, request: &Request) -> Self {
        let inheritance = if request.follow_children { flag::INHERIT } else { flag::INHERIT | flag::INHERIT_THREAD };
        let (places, flags): (Vec<_>, _) = match request.whom {
            Whom::Everyone => (target::online_cpus().into_iter().map(|cpu| (None, Some(cpu))).collect(), 0),
            _ => (threads_of(&request.whom).into_iter().map(|tid| (tid, None)).collect(), inheritance),
        };
        let beginning = match request.whom {
            _ if request.paused => flag::DISABLED,
            Whom::Suspended(_) => flag::DISABLED | flag::ENABLE_ON_EXEC,
            _ => 0,
        };
        let mut counters = Counters { opened: Vec::new(), refusals: Vec::new(), flags: flags | beginning };
        let pmus = Pmus::of_machine();
        for term in terms {
            let source = Source::parse(term.event, &pmus).map_err(|_| Errno::NOENT);
            let on_all = |source: Source| places.iter().map(|&place| counters.open(&source, place)).collect();
            match source.and_then(on_all) {
                Ok(events) => counters.opened.push(Opened { term, events }),
                Err(error) => counters.refusals.push((term.quantity, explain(term, error, flags, &pmus))),
            }
        }
        counters.opened.retain(|it| counters.refusals.iter().all(|(refused, _)| *refused != it.term.quantity));
        counters
    }

    fn open(&mut self, source: &Source, (tid, cpu): (Option<u32>, Option<u32>)) -> Result<Vec<Event>, Errno> {
        // With several kinds of core, the selector for any CPU would count one kind a second time.
        let is_hybrid = source.selectors.len() > 1;
        let wanted = |it: &&Selector| (!is_hybrid || it.cpus.is_some()) && cpu.is_none_or(|cpu| it.serves(cpu));
        let mut events = Vec::new();
        for &Selector { kind, config: [config, config1, config2], .. } in source.selectors.iter().filter(wanted) {
            let attr = Attr { kind, config, config1, config2, read_format: abi::FORMAT_TIMES, ..Attr::default() };
            let mut opened = Event::open(&Attr { flags: self.flags, ..attr }, tid, cpu);
            if matches!(opened, Err(Errno::ACCESS | Errno::PERM)) && self.opened.is_empty() {
                self.flags |= flag::EXCLUDE_KERNEL | flag::EXCLUDE_HYPERVISOR;
                opened = Event::open(&Attr { flags: self.flags, ..attr }, tid, cpu);
            }
            if !matches!(opened, Err(Errno::SRCH)) {
                events.push(opened?);
            }
        }
        Ok(events)
    }

    pub fn set_paused(&self, paused: bool) {
        self.opened.iter().flat_map(|it| it.events.iter().flatten()).for_each(|event| event.set_enabled(!paused));
    }

    pub fn read(&self, readings: &mut Readings) {
        let read = |Opened { term, events }: &Opened| {
            let (mut count, mut enabled_ns, mut running_ns) = (0, 0, 0);
            for cores in events {
                let values: Vec<_> = cores.iter().map(Event::read).collect();
                count += values.iter().map(|it| it[0]).sum::<u64>();
                // Each kind of core is enabled all the time, and runs while the thread is on it.
                enabled_ns += values.iter().map(|it| it[1]).max().unwrap_or(0);
                running_ns += values.iter().map(|it| it[2]).sum::<u64>();
            }
            let (name, with_kernel) = (term.name.to_owned(), self.flags & flag::EXCLUDE_KERNEL == 0);
            Counter { name, quantity: term.quantity, factor: term.factor, count, enabled_ns, running_ns, with_kernel }
        };
        readings.counters = self.opened.iter().map(read).collect();
        readings.refusals.clone_from(&self.refusals);
    }
}

fn explain(term: Term, error: Errno, flags: u64, pmus: &Pmus) -> String {
    match error {
        _ if pmus.cores().next().is_none() => NO_COUNTERS.to_owned(),
        Errno::ACCESS | Errno::PERM => "perf events are denied; `prof doctor` says how to allow them".to_owned(),
        Errno::NOENT | Errno::OPNOTSUPP => format!("the target's CPU does not count {}", term.name),
        Errno::INVAL if flags & flag::INHERIT_THREAD != 0 && !kernel::is_at_least([5, 13]) => {
            "before Linux 5.13, counters cannot leave out child processes; run without --no-follow-child".to_owned()
        }
        error => format!("the target's kernel refuses to count {}: {error}", term.name),
    }
}
