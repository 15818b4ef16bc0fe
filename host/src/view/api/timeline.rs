//! The timeline's lanes.

use anyhow::{Result, ensure};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::Api;
use super::label::Label;
use super::scope::{self, Scope};
use crate::query::{Field, Group, GroupId, Key, Metric, Query, Selection};

const MAX_LANES: usize = 300;
const MAX_BUCKETS: usize = 1000;

#[derive(Deserialize)]
pub struct Question {
    scope: Scope,
    key: String,
    /// The part of the run to show.
    window: String,
    buckets: usize,
}

#[derive(Serialize)]
pub struct Answer {
    from_ns: u64,
    bucket_ns: u64,
    /// What a lane stacks, from the bottom.
    layers: Vec<&'static str>,
    /// By layer and bucket, over all lanes, those that were left out included.
    all: Vec<Vec<u64>>,
    lanes: Vec<Lane>,
    lanes_left_out: usize,
}

#[derive(Serialize)]
struct Lane {
    #[serde(flatten)]
    label: Label,
    /// By layer, over the whole run.
    totals: Vec<u64>,
    /// By layer and bucket.
    amounts: Vec<Vec<u64>>,
}

impl Api {
    pub(super) fn timeline(&self, question: Question) -> Result<Answer> {
        let (query, key) = (self.query(&question.scope)?, scope::key(&question.key)?);
        ensure!(!key.is_code(), "the timeline has no lanes by {}", question.key);
        let (window, buckets) = (scope::time_range(&question.window)?, question.buckets.min(MAX_BUCKETS));
        let mut layers = match query.metric {
            Metric::Event(_) => vec![("event", query.metric)],
            _ => vec![("cpu", Metric::CpuTime), ("preempted", Metric::Preempted), ("blocked", Metric::Blocked)],
        };
        layers.retain(|(_, metric)| metric.is_measured(&self.profile));
        let select = |&(_, metric): &(_, Metric)| Selection::new(&self.profile, Query { metric, ..query.clone() });
        let selections: Vec<Selection> = layers.par_iter().map(select).collect();
        let groups: Vec<Vec<Group>> = selections.par_iter().map(|selection| selection.groups(&[key])).collect();

        // The busiest first, and then those that only waited.
        let mut seen = FxHashSet::default();
        let ids = groups.iter().flatten().map(|group| group.id);
        let mut ids: Vec<_> = ids.filter(|&id| matches!(id, GroupId::Sampled { .. }) && seen.insert(id)).collect();
        ids.truncate(MAX_LANES);
        if let Some(field) = [(Key::Cpu, Field::Cpu), (Key::Rank, Field::Rank)].iter().find(|it| it.0 == key) {
            ids.sort_by_key(|&id| field.1.value(&self.profile.columns(), self.profile.run(), id));
        }

        let mut timelines: Vec<_> = selections.par_iter().map(|it| it.timeline(key, window, buckets, &ids)).collect();
        let totals: Vec<FxHashMap<GroupId, u64>> =
            groups.iter().map(|groups| groups.iter().map(|group| (group.id, group.own.amount)).collect()).collect();
        let lane = |(index, id): (usize, &GroupId)| Lane {
            label: Label::of_group(&self.profile, key, *id),
            totals: totals.iter().map(|totals| totals.get(id).copied().unwrap_or(0)).collect(),
            amounts: timelines.iter_mut().map(|timeline| std::mem::take(&mut timeline.lanes[index])).collect(),
        };
        let lanes = ids.iter().enumerate().map(lane).collect();
        let (from_ns, bucket_ns) = timelines.first().map_or((0, 1), |it| (it.from_ns, it.bucket_ns));
        Ok(Answer {
            from_ns,
            bucket_ns,
            layers: layers.into_iter().map(|(name, _)| name).collect(),
            all: timelines.into_iter().map(|timeline| timeline.all).collect(),
            lanes,
            lanes_left_out: seen.len() - ids.len(),
        })
    }
}
