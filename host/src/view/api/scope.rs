//! Which samples a question is about, and the selections that were made for the last few.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::{Context, Result, anyhow};
use clap::ValueEnum;
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::Api;
use crate::query::{Direction, Group, Key, Metric, Query, Selection, TimeRange};

/// Each holds 16 bytes for every distinct stack.
const KEPT_SELECTIONS: usize = 3;

/// In the words of `prof report`'s options.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Scope {
    filters: Vec<String>,
    time: String,
    metric: String,
    fold: bool,
}

pub struct Picked {
    pub selection: Selection,
    groups: FxHashMap<Key, OnceLock<Vec<Group>>>,
}

impl Picked {
    pub fn groups(&self, key: Key) -> &[Group] {
        self.groups[&key].get_or_init(|| self.selection.groups(&[key]))
    }
}

/// The most recently used first.
#[derive(Default)]
pub struct Recent(Mutex<Vec<Arc<Picked>>>);

impl Api {
    pub(super) fn query(&self, scope: &Scope) -> Result<Query> {
        let filter = |text: &String| text.parse().map_err(|why| anyhow!("the filter `{text}` is wrong: {why}"));
        let mut metrics = Metric::available(&self.profile).into_iter();
        let metric = metrics.find(|(name, _)| scope.metric.is_empty() || *name == scope.metric);
        Ok(Query {
            filters: scope.filters.iter().map(filter).collect::<Result<_>>()?,
            time: time_range(&scope.time)?,
            metric: metric.with_context(|| format!("this result did not measure `{}`", scope.metric))?.1,
            fold_inlines: scope.fold,
        })
    }

    pub(super) fn pick(&self, scope: &Scope) -> Result<Arc<Picked>> {
        let query = self.query(scope)?;
        let mut recent = self.recent.0.lock().unwrap_or_else(PoisonError::into_inner);
        let picked = match recent.iter().position(|picked| *picked.selection.query() == query) {
            Some(index) => recent.remove(index),
            None => Arc::new(Picked {
                selection: Selection::new(&self.profile, query),
                groups: Key::value_variants().iter().map(|&key| (key, OnceLock::new())).collect(),
            }),
        };
        recent.insert(0, picked.clone());
        recent.truncate(KEPT_SELECTIONS);
        Ok(picked)
    }
}

/// Empty text is no range.
pub fn time_range(text: &str) -> Result<Option<TimeRange>> {
    (!text.is_empty()).then(|| text.parse().map_err(|why: String| anyhow!(why))).transpose()
}

pub fn key(name: &str) -> Result<Key> {
    Key::from_str(name, true).map_err(|_| anyhow!("there is no key `{name}`"))
}

pub fn direction(inverted: bool) -> Direction {
    if inverted { Direction::BottomUp } else { Direction::TopDown }
}
