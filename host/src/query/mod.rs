//! The one query engine: every report, export and view is made of its answers.
//!
//! A [`Query`] picks samples. The [`Selection`] that it makes answers with flat
//! [groups](Selection::groups), call [trees](Selection::tree), a [timeline](Selection::timeline), and a
//! function's [lines](Selection::source) and [instructions](Selection::assembly). A selection owns what it
//! needs and does its heavy work once, on first use, so keep it while the query stays the same.

pub mod annotate;
mod crossing;
mod diff;
mod filter;
mod groups;
mod key;
pub mod name;
mod search;
mod selection;
mod sorter;
mod timeline;
mod tree;
mod walk;

use std::ops::{Add, AddAssign, Sub};

use prof_protocol::Unit;
use serde::Serialize;

pub use diff::{Change, diff};
pub use filter::{Filter, Subject, TimeRange};
pub use groups::{Group, GroupId};
pub use key::{Field, Key, Value};
pub use search::{finder, search_functions};
pub use selection::Selection;
pub use timeline::{Mark, Timeline};
pub use tree::{Direction, Pruning, TreeRow};

use crate::profile::{EventInfo, Profile};

/// Names the CPU time that no sample covers.
pub const UNSAMPLED: &str = "[unsampled]";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Query {
    /// Filters with `=` on one subject are alternatives. Otherwise all must hold.
    pub filters: Vec<Filter>,
    pub time: Option<TimeRange>,
    pub metric: Metric,
    /// Charges inlined functions to the function that they were inlined into.
    pub fold_inlines: bool,
}

/// Which samples are summed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Metric {
    #[default]
    CpuTime,
    /// Blocked and preempted together.
    Wait,
    Blocked,
    Preempted,
    /// An index into [`Meta::events`](crate::profile::Meta::events).
    Event(u32),
}

impl Metric {
    /// What the profile measured, by the names that `--metric` takes.
    pub fn available(profile: &Profile) -> Vec<(&str, Metric)> {
        let events = (0..).zip(&profile.meta().events).filter(|(_, event)| event.unit == Unit::Count);
        let times = [Metric::CpuTime, Metric::Wait, Metric::Blocked, Metric::Preempted];
        let times = ["cpu", "wait", "blocked", "preempted"].into_iter().zip(times);
        let counts = events.map(|(index, event)| (event.name.as_str(), Metric::Event(index)));
        times.filter(|(_, metric)| metric.is_measured(profile)).chain(counts).collect()
    }

    /// As `--metric` takes it.
    pub fn name(self, profile: &Profile) -> &str {
        Metric::available(profile).into_iter().find(|(_, it)| *it == self).map_or("cpu", |(name, _)| name)
    }

    fn is_wait(self) -> bool {
        matches!(self, Metric::Wait | Metric::Blocked | Metric::Preempted)
    }

    pub fn is_measured(self, profile: &Profile) -> bool {
        self.events(profile).next().is_some()
    }

    /// Whether amounts are nanoseconds, and not occurrences.
    pub fn is_time(self, profile: &Profile) -> bool {
        self.events(profile).all(|event| event.unit != Unit::Count)
    }

    fn is_taken_at_switches(self, profile: &Profile) -> bool {
        self.events(profile)
            .any(|it| matches!(it.unit, Unit::Blocked | Unit::Preempted) || it.name == "context-switches")
    }

    /// The amount that one sampling interval stands for.
    pub fn interval(self, profile: &Profile) -> u64 {
        self.events(profile).map(|event| event.interval).min().unwrap_or(1).max(1)
    }

    fn events(self, profile: &Profile) -> impl Iterator<Item = &EventInfo> {
        let events = (0..).zip(&profile.meta().events);
        events.filter(move |(index, event)| self.includes(*index, event)).map(|(_, event)| event)
    }

    fn includes(self, index: u32, event: &EventInfo) -> bool {
        match self {
            Metric::CpuTime => index == 0,
            Metric::Wait => matches!(event.unit, Unit::Blocked | Unit::Preempted),
            Metric::Blocked => event.unit == Unit::Blocked,
            Metric::Preempted => event.unit == Unit::Preempted,
            Metric::Event(wanted) => index == wanted,
        }
    }
}

/// The sum of some samples. Shares come from `amount`, since one sample may stand for several intervals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Cost {
    /// Nanoseconds, or occurrences where the metric counts.
    pub amount: u64,
    pub samples: u64,
}

impl Cost {
    pub fn is_empty(self) -> bool {
        self == Cost::default()
    }

    pub fn seconds(self) -> f64 {
        seconds(self.amount)
    }
}

pub fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

/// From 0 to 1, and 0 of nothing.
pub fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

// A walk subtracts the running sum on entering a frame and adds it on leaving, so the arithmetic wraps.
impl Add for Cost {
    type Output = Cost;

    #[inline]
    fn add(self, other: Cost) -> Cost {
        Cost { amount: self.amount.wrapping_add(other.amount), samples: self.samples.wrapping_add(other.samples) }
    }
}

impl Sub for Cost {
    type Output = Cost;

    #[inline]
    fn sub(self, other: Cost) -> Cost {
        Cost { amount: self.amount.wrapping_sub(other.amount), samples: self.samples.wrapping_sub(other.samples) }
    }
}

impl AddAssign for Cost {
    #[inline]
    fn add_assign(&mut self, other: Cost) {
        *self = *self + other;
    }
}

impl std::iter::Sum for Cost {
    fn sum<I: Iterator<Item = Cost>>(costs: I) -> Cost {
        costs.fold(Cost::default(), Add::add)
    }
}
