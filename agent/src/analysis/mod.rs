//! What the analyses add to either sampler: counters, the CPU's description, and polled waits.

mod families;
mod processor;

use prof_protocol::{Analysis, Processor, Totals, Unit};

use crate::clock::{self, MILLISECOND_NS};
use crate::perf::{Counters, SWITCHES};
use crate::sampler::{Description, Request, Sampler};
use crate::stream::Stream;
use crate::waits::{Ledger, Poller};

struct Extended {
    sampler: Box<dyn Sampler>,
    poller: Option<Poller>,
    counters: Option<Counters>,
    processor: Option<Processor>,
    paused: bool,
}

pub fn extend(sampler: Box<dyn Sampler>, request: &Request) -> Box<dyn Sampler> {
    let Description { kind, events, kernel_sampled, .. } = sampler.describe();
    let analysis = request.sampling.analysis;
    let lacks_waits = analysis == Analysis::Threading && events.iter().all(|event| event.unit != Unit::Blocked);
    let ledger = lacks_waits.then(|| Ledger {
        interval_ns: request.sampling.interval_ns.unwrap_or(MILLISECOND_NS),
        first_event: events.len() as u32,
    });
    // A switch happens in the kernel, so whoever samples user space alone gets no sample of it.
    let switch_event = (0..).zip(&events).find(|(_, it)| it.name == SWITCHES && !kernel_sampled).map(|(at, _)| at);
    let misses_ticks = lacks_waits && kind == prof_protocol::Sampler::Perf && !kernel_sampled;
    let user_tick_ns = events.first().filter(|_| misses_ticks).map(|clock| clock.period);
    let poller = (lacks_waits || switch_event.is_some())
        .then(|| Poller::new(ledger, switch_event, user_tick_ns, request.paused));

    let (processor, family) = (analysis == Analysis::HpcPerformance).then(processor::describe).unzip();
    let tables = match analysis {
        Analysis::Hotspots | Analysis::Threading => Vec::new(),
        Analysis::AdvancedHotspots => vec![families::CPI],
        Analysis::HpcPerformance => {
            [&[families::CPI, families::MISSES][..], family.flatten().map_or(&[][..], |family| family.terms)].concat()
        }
    };
    let counters = (!tables.is_empty()).then(|| Counters::start(tables.concat().into_iter(), request));
    if poller.is_none() && counters.is_none() {
        return sampler;
    }
    Box::new(Extended { sampler, poller, counters, processor, paused: request.paused })
}

impl Extended {
    fn poll(&mut self, is_last: bool, stream: &mut Stream) {
        let Some(poller) = &mut self.poller else { return };
        let is_ending = is_last || self.paused;
        if poller.due_ns.map_or(!self.paused, |due_ns| is_ending || due_ns <= clock::now_ns()) {
            // For the newest threads and mappings.
            self.sampler.catch_up(stream);
            poller.look(&mut *self.sampler, stream);
        }
        if is_ending {
            poller.stop(stream);
        }
    }
}

impl Sampler for Extended {
    fn describe(&self) -> Description {
        let mut description = self.sampler.describe();
        description.events.extend(self.poller.iter().flat_map(Poller::events));
        description
    }

    fn due_ns(&self) -> Option<u64> {
        let look_ns = self.poller.as_ref().filter(|_| !self.paused).map(|poller| poller.due_ns.unwrap_or(0));
        look_ns.into_iter().chain(self.sampler.due_ns()).min()
    }

    fn work(&mut self, stream: &mut Stream) {
        self.sampler.work(stream);
        self.poll(false, stream);
    }

    fn child_changed(&mut self, tid: u32, status: i32, stream: &mut Stream) {
        self.sampler.child_changed(tid, status, stream);
    }

    fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
        self.sampler.set_paused(paused);
        self.counters.iter().for_each(|counters| counters.set_paused(paused));
    }

    fn catch_up(&mut self, stream: &mut Stream) {
        self.sampler.catch_up(stream);
        self.poll(false, stream);
    }

    fn count(&mut self, totals: &mut Totals) {
        self.sampler.count(totals);
        self.counters.iter().for_each(|counters| counters.read(&mut totals.readings));
        totals.readings.waits_polled = self.poller.is_some();
        totals.readings.processor.clone_from(&self.processor);
    }

    fn finish(&mut self, stream: &mut Stream) {
        self.counters.iter().for_each(|counters| counters.set_paused(true));
        self.poll(true, stream);
        self.sampler.finish(stream);
    }
}
