//! The samples that a query picks.

use std::ops::Range;
use std::sync::OnceLock;

use super::filter::passes;
use super::{Cost, Filter, GroupId, Key, Metric, Query, Subject};
use crate::profile::{Columns, Function, NONE, Node, Profile};

pub struct Selection {
    profile: Profile,
    query: Query,
    /// Whether each track, frame and stack passes. The last two are `None` where all do.
    tracks: Vec<bool>,
    frames: Option<Vec<bool>>,
    stacks: Option<Vec<bool>>,
    /// Those that the CPU filters name, and whether it is these that pass or all others.
    cpus: (Vec<u32>, bool),
    span_ns: Range<u64>,
    tick_ns: u64,
    clips_waits: bool,
    switches: bool,
    sampled: OnceLock<Cost>,
    /// For each stack, the cost of all before it; then that of all.
    cost_before: OnceLock<Vec<Cost>>,
}

impl Selection {
    pub fn new(profile: &Profile, query: Query) -> Self {
        let (columns, meta) = (profile.columns(), profile.meta());
        let on = |wanted: fn(Key) -> bool| -> Vec<&Filter> {
            query.filters.iter().filter(|filter| matches!(filter.subject, Subject::Key(key) if wanted(key))).collect()
        };
        let pass =
            |filters: &[&Filter], group| passes(filters, |index| filters[index].names(&columns, &meta.run, group));

        let on_thread = on(|key| !key.is_code() && key != Key::Cpu);
        let tracks = columns.tracks.iter().map(|track| {
            query.metric.includes(track.event, &meta.events[track.event as usize])
                && pass(&on_thread, GroupId::of_thread(track.thread))
        });
        let tracks = tracks.collect();

        let on_code = on(Key::is_code);
        let frames = (!on_code.is_empty())
            .then(|| (0..columns.frames.len() as u32).map(|frame| pass(&on_code, GroupId::of_frame(frame))).collect());

        let on_cpu = on(|key| key == Key::Cpu);
        let only_named = on_cpu.iter().any(|filter| !filter.negated);
        let named = on_cpu.iter().filter_map(|filter| filter.value.parse().ok());
        let named =
            named.filter(|&cpu| pass(&on_cpu, GroupId::Sampled { frame: NONE, thread: NONE, cpu }) == only_named);
        let cpus = (named.collect(), only_named);

        let mut selection = Selection {
            profile: profile.clone(),
            tracks,
            frames,
            stacks: None,
            cpus,
            span_ns: query.time.map_or(0..u64::MAX, |time| time.from_ns..time.to_ns),
            tick_ns: meta.tick_ns,
            clips_waits: query.time.is_some() && query.metric.is_wait(),
            switches: query.metric.is_taken_at_switches(profile),
            sampled: OnceLock::new(),
            cost_before: OnceLock::new(),
            query,
        };
        selection.stacks = selection.passing_stacks();
        selection
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn query(&self) -> &Query {
        &self.query
    }

    /// The same samples' threads, times and stacks, for another metric.
    pub fn with_metric(&self, metric: Metric) -> Selection {
        Selection::new(&self.profile, Query { metric, ..self.query.clone() })
    }

    /// The cost of all picked samples.
    pub fn sampled(&self) -> Cost {
        *self.sampled.get_or_init(|| {
            let mut sum = Cost::default();
            self.for_each_sample(|_, cost| sum += cost);
            sum
        })
    }

    /// The CPU time that no sample covers. It is known by stream only, so a filter on anything but rank and
    /// host leaves it out.
    pub fn unsampled_ns(&self) -> u64 {
        self.unsampled_by_stream().fold(0, |sum, (_, ns)| ns.saturating_add(sum))
    }

    /// What shares are shares of: the samples and the unsampled time.
    pub fn whole(&self) -> u64 {
        self.sampled().amount.saturating_add(self.unsampled_ns())
    }

    /// The least amount that is `share` of the whole.
    pub fn amount_of(&self, share: f64) -> u64 {
        (self.whole() as f64 * share).ceil() as u64
    }

    pub(super) fn unsampled_by_stream(&self) -> impl Iterator<Item = (u32, u64)> {
        let (columns, run) = (self.profile.columns(), self.profile.run());
        let filters: Vec<&Filter> = self.query.filters.iter().collect();
        let known = self.query.metric == Metric::CpuTime
            && self.query.time.is_none()
            && filters.iter().all(|filter| matches!(filter.subject, Subject::Key(Key::Rank | Key::Host)));
        (0..).zip(&run.streams).filter_map(move |(stream, facts)| {
            let names = |index: usize| filters[index].names(&columns, run, GroupId::Unsampled { stream });
            Some((stream, facts.unsampled_ns().filter(|&ns| ns > 0 && known && passes(&filters, names))?))
        })
    }

    /// Calls `visit` with the index and cost of each picked sample.
    #[inline]
    pub fn for_each_sample(&self, mut visit: impl FnMut(usize, Cost)) {
        let columns = self.profile.columns();
        let (cpus, only_named) = &self.cpus;
        let (any_time, any_cpu) = (self.query.time.is_none(), cpus.is_empty() && !only_named);
        for (sample, &track) in columns.sample_track.iter().enumerate() {
            if self.tracks[track as usize]
                && (any_time || self.is_in_time(&columns, sample))
                && (any_cpu || cpus.contains(&columns.sample_cpu[sample]) == *only_named)
                && self.stacks.as_ref().is_none_or(|stacks| stacks[columns.sample_stack[sample] as usize])
            {
                visit(sample, self.cost_of(&columns, sample));
            }
        }
    }

    #[inline]
    fn is_in_time(&self, columns: &Columns, sample: usize) -> bool {
        match self.clips_waits {
            true => self.wait_in_time(columns, sample) > 0,
            false => self.span_ns.contains(&self.time_of(columns, sample)),
        }
    }

    #[inline]
    pub(super) fn cost_of(&self, columns: &Columns, sample: usize) -> Cost {
        let amount = if self.clips_waits { self.wait_in_time(columns, sample) } else { columns.sample_amount[sample] };
        Cost { amount, samples: 1 }
    }

    fn wait_in_time(&self, columns: &Columns, sample: usize) -> u64 {
        let span = self.span_of(columns, sample);
        span.end.saturating_sub(span.start)
    }

    /// In nanoseconds since the run started.
    #[inline]
    pub fn time_of(&self, columns: &Columns, sample: usize) -> u64 {
        self.tick_ns.saturating_mul(columns.sample_time[sample].into())
    }

    /// A sample of time is taken at the end of the span that it stands for. A wait's is cut to the time filter.
    #[inline]
    pub fn span_of(&self, columns: &Columns, sample: usize) -> Range<u64> {
        let end = self.time_of(columns, sample);
        let start = end.saturating_sub(columns.sample_amount[sample]);
        if self.clips_waits { start.max(self.span_ns.start)..end.min(self.span_ns.end) } else { start..end }
    }

    /// The node that has a stack's cost as its own. Every context switch ends in the kernel's scheduler, which
    /// tells nothing, so there it is the innermost node in user space.
    #[inline]
    pub(super) fn own_node(&self, columns: &Columns, stack: u32) -> Node {
        let is_user = |&node: &Node| {
            columns.function_of(columns.frames_of(columns.location_at(node)).start).kind == Function::USER
        };
        self.switches.then(|| columns.nodes_of(stack).find(is_user)).flatten().unwrap_or_else(|| columns.leaf(stack))
    }

    /// The location of [`own_node`](Self::own_node).
    #[inline]
    pub(super) fn own_location(&self, columns: &Columns, stack: u32) -> u32 {
        if self.switches {
            columns.location_at(self.own_node(columns, stack))
        } else {
            columns.stack_leaf[stack as usize]
        }
    }

    /// A location's frames as this query sees them, outermost first.
    #[inline]
    pub fn frames_of(&self, columns: &Columns, location: u32) -> Range<u32> {
        let frames = columns.frames_of(location);
        if self.query.fold_inlines { frames.start..frames.start + 1 } else { frames }
    }

    /// Whether a frame agrees with the filters on code.
    pub(super) fn shows(&self, frame: u32) -> bool {
        self.frames.as_ref().is_none_or(|frames| frames[frame as usize])
    }

    pub(super) fn cost_before(&self) -> &[Cost] {
        self.cost_before.get_or_init(|| {
            let columns = self.profile.columns();
            let mut costs = vec![Cost::default(); columns.stack_count() + 1];
            self.for_each_sample(|sample, cost| costs[columns.sample_stack[sample] as usize] += cost);
            let mut sum = Cost::default();
            for cost in &mut costs {
                sum += std::mem::replace(cost, sum);
            }
            costs
        })
    }

    /// Each stack that has a picked sample, with its cost.
    pub fn stacks(&self) -> impl Iterator<Item = (u32, Cost)> {
        self.stacks_in(0..self.profile.columns().stack_count())
    }

    pub(super) fn stacks_in(&self, range: Range<usize>) -> impl Iterator<Item = (u32, Cost)> + Clone {
        let costs = self.cost_before()[range.start..=range.end].windows(2).map(|pair| pair[1] - pair[0]);
        (range.start as u32..range.end as u32).zip(costs).filter(|(_, cost)| cost.samples > 0)
    }

    fn passing_stacks(&self) -> Option<Vec<bool>> {
        let (columns, run) = (self.profile.columns(), self.profile.run());
        let on_stack: Vec<_> = self.query.filters.iter().filter(|filter| filter.subject.is_stack()).collect();
        if on_stack.is_empty() && self.frames.is_none() {
            return None;
        }
        let through = |filter: &&Filter| {
            let mut named = vec![None; columns.functions.len()];
            self.stacks_through(|frame| {
                *named[columns.frames[frame as usize].function as usize].get_or_insert_with(|| {
                    columns.function_of(frame).kind != Function::PROCESS
                        && filter.names(&columns, run, GroupId::of_frame(frame))
                })
            })
        };
        let holding: Vec<_> = on_stack.iter().map(through).collect();
        let passing = (0..columns.stack_count()).map(|stack| {
            let own = self.own_location(&columns, stack as u32);
            self.shows(self.frames_of(&columns, own).end - 1) && passes(&on_stack, |filter| holding[filter][stack])
        });
        Some(passing.collect())
    }

    /// For each stack, whether it holds a frame that is `wanted`.
    pub(super) fn stacks_through(&self, wanted: impl FnMut(u32) -> bool) -> Vec<bool> {
        let mut holding = vec![false; self.profile.columns().stack_count()];
        self.for_each_outermost(wanted, |_, stacks| holding[stacks.start as usize..stacks.end as usize].fill(true));
        holding
    }

    /// Calls `visit` with each node that has a `wanted` frame and no such caller, and with the stacks under it.
    pub(super) fn for_each_outermost(
        &self,
        mut wanted: impl FnMut(u32) -> bool,
        mut visit: impl FnMut(Node, Range<u32>),
    ) {
        let columns = self.profile.columns();
        let locations = 0..columns.locations.len() as u32;
        let locations: Vec<bool> = locations.map(|location| columns.frames_of(location).any(&mut wanted)).collect();
        let mut stack = 0;
        while (stack as usize) < columns.stack_count() {
            let hit = columns.branch(stack).find(|&node| locations[columns.node_location[node as usize] as usize]);
            let mut next = stack + 1;
            if let Some(node) = hit.map(|index| Node { stack, index }) {
                let stacks = columns.stacks_under(node);
                next = next.max(stacks.end);
                visit(node, stacks);
            }
            stack = next;
        }
    }
}
