//! The visible rows of the bottom-up and top-down trees, and of lists by any other key.

use std::cmp::Ordering;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::Api;
use super::label::{self, Label, NAME_CELLS};
use super::scope::{self, Picked, Scope};
use crate::profile::Profile;
use crate::query::{Cost, Direction, Group, GroupId, Key, TreeRow, finder};

/// How many siblings are shown at first, below the top level, and how many each request for more adds.
const CHILD_ROWS: usize = 25;
const MORE_ROWS: usize = 250;
/// The hot path ends where the hottest child has less than this part of its parent.
const HOT_SHARE: f64 = 1.0 / 3.0;
const MAX_HOT_LEVELS: usize = 100;

#[derive(Deserialize)]
pub struct Question {
    scope: Scope,
    /// What the top level lists. Without one, it is the top-down tree.
    key: Option<String>,
    /// How many rows the top level has at first.
    limit: usize,
    sort: Column,
    #[serde(default)]
    reversed: bool,
    /// Keeps the rows of a list that have these words.
    #[serde(default)]
    search: String,
    /// Paths of functions. Every row on one is open.
    #[serde(default)]
    open: Vec<Vec<u32>>,
    /// A path, once for each time that more of its children were asked for.
    #[serde(default)]
    more: Vec<Vec<u32>>,
}

/// Figures sort from the largest, and names from A.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Column {
    Own,
    Total,
    Name,
    Detail,
}

#[derive(Serialize)]
pub struct Answer {
    whole: u64,
    rows: Vec<Row>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Row {
    Entry {
        depth: usize,
        #[serde(flatten)]
        label: Label,
        /// For a caller in the bottom-up tree, the part of the top row's own cost that came through it.
        own: Cost,
        /// Callers have none.
        total: Option<Cost>,
        inlined: bool,
        /// `None` where there is nothing to open.
        open: Option<bool>,
    },
    Rest {
        depth: usize,
        more: usize,
    },
}

#[derive(Deserialize)]
pub struct HotPath {
    scope: Scope,
    inverted: bool,
    path: Vec<u32>,
}

#[derive(Clone, Copy)]
enum Subject {
    Group(Key, GroupId),
    Function(u32),
}

#[derive(Clone, Copy)]
struct Entry {
    subject: Subject,
    own: Cost,
    total: Option<Cost>,
    inlined: bool,
    has_children: bool,
}

impl Entry {
    fn of_group(profile: &Profile, key: Key, &Group { id, own, total }: &Group) -> Entry {
        let function = label::function_of(profile, key, id);
        let subject = function.map_or(Subject::Group(key, id), Subject::Function);
        Entry { subject, own, total: Some(total), inlined: false, has_children: function.is_some() && own.samples > 0 }
    }

    fn of_row(direction: Direction, row: &TreeRow) -> Entry {
        let (own, total) = if direction == Direction::TopDown { (row.own, Some(row.total)) } else { (row.total, None) };
        let subject = Subject::Function(row.function);
        Entry { subject, own, total, inlined: row.inlined, has_children: row.has_children() }
    }

    fn function(&self) -> Option<u32> {
        if let Subject::Function(function) = self.subject { Some(function) } else { None }
    }

    /// The whole name and detail.
    fn texts<'a>(&self, profile: &'a Profile) -> [std::borrow::Cow<'a, str>; 2] {
        match self.subject {
            Subject::Group(key, id) => label::texts(profile, key, id).map(Option::unwrap_or_default),
            Subject::Function(function) => {
                let columns = profile.columns();
                let function = &columns.functions[function as usize];
                [function.name, function.module].map(|text| columns.str(text).into())
            }
        }
    }
}

impl Api {
    pub(super) fn table(&self, question: Question) -> Result<Answer> {
        let picked = self.pick(&question.scope)?;
        let mut levels = self.open_levels(&picked, &question)?;
        let (mut rows, mut path) = (Vec::new(), Vec::new());
        let mut pending = self.rows_below(&path, &mut levels, &question);
        while let Some(row) = pending.pop() {
            if let Row::Entry { depth, label: Label { function: Some(function), .. }, open: Some(true), .. } = row {
                path.truncate(depth);
                path.push(function);
                pending.extend(self.rows_below(&path, &mut levels, &question));
            }
            rows.push(row);
        }
        Ok(Answer { whole: picked.selection.whole(), rows })
    }

    /// The top level and the children of each open row, by path.
    fn open_levels(&self, picked: &Picked, question: &Question) -> Result<FxHashMap<Vec<u32>, Vec<Entry>>> {
        let key = question.key.as_deref().map(scope::key).transpose()?;
        let direction = scope::direction(key.is_some());
        let mut levels: FxHashMap<Vec<u32>, Vec<Entry>> = FxHashMap::default();
        if key.is_none_or(|key| key == Key::Function && !question.open.is_empty()) {
            picked.selection.unfold(direction, |path, rows| {
                levels.insert(path.to_vec(), rows.iter().map(|row| Entry::of_row(direction, row)).collect());
                opened_below(path, question).into_iter().collect()
            });
        }
        let top = levels.entry(Vec::new()).or_default();
        if let Some(key) = key {
            let finds = finder(&question.search);
            let is_found = |entry: &Entry| finds(&entry.texts(&self.profile).each_ref().map(|text| &**text));
            *top =
                picked.groups(key).iter().map(|it| Entry::of_group(&self.profile, key, it)).filter(is_found).collect();
        } else if let amount @ 1.. = picked.selection.unsampled_ns() {
            let own = Cost { amount, samples: 0 };
            let group = Group { id: GroupId::Unsampled { stream: 0 }, own, total: own };
            top.push(Entry::of_group(&self.profile, Key::Function, &group));
        }
        Ok(levels)
    }

    /// The last row first.
    fn rows_below(&self, path: &[u32], levels: &mut FxHashMap<Vec<u32>, Vec<Entry>>, question: &Question) -> Vec<Row> {
        let mut entries = levels.remove(path).unwrap_or_default();
        self.sort(&mut entries, question);
        let asked = question.more.iter().filter(|more| *more == path).count() * MORE_ROWS;
        let limit = asked.saturating_add(if path.is_empty() { question.limit } else { CHILD_ROWS });
        let (depth, opened) = (path.len(), opened_below(path, question));
        let is_open = |entry: &Entry| entry.function().is_some_and(|function| opened.contains(&function));
        let row = |entry: &Entry| Row::Entry {
            depth,
            label: match entry.subject {
                Subject::Group(key, id) => Label::of_group(&self.profile, key, id),
                Subject::Function(function) => Label::of_function(&self.profile, function, NAME_CELLS),
            },
            own: entry.own,
            total: entry.total,
            inlined: entry.inlined,
            open: entry.has_children.then(|| is_open(entry)),
        };
        let shown = entries.iter().enumerate().filter(|&(index, entry)| index < limit || is_open(entry));
        let mut rows: Vec<Row> = shown.map(|(_, entry)| row(entry)).collect();
        if let more @ 1.. = entries.len() - rows.len() {
            rows.push(Row::Rest { depth, more });
        }
        rows.reverse();
        rows
    }

    /// Equal entries stay in the engine's order, the hottest first.
    fn sort(&self, entries: &mut [Entry], question: &Question) {
        let text = |entry: &Entry, index: usize| entry.texts(&self.profile)[index].to_lowercase();
        let by_cost =
            |cost: fn(&Entry) -> Cost| move |a: &Entry, b: &Entry| -> Ordering { cost(b).amount.cmp(&cost(a).amount) };
        match question.sort {
            Column::Own => entries.sort_by(by_cost(|entry| entry.own)),
            Column::Total => entries.sort_by(by_cost(|entry| entry.total.unwrap_or(entry.own))),
            Column::Name => entries.sort_by_cached_key(|entry| text(entry, 0)),
            Column::Detail => entries.sort_by_cached_key(|entry| text(entry, 1)),
        }
        if question.reversed {
            entries.reverse();
        }
    }

    /// `path`, continued through the hottest child for as long as that holds much of its parent.
    pub(super) fn hot_path(&self, question: HotPath) -> Result<Vec<u32>> {
        let HotPath { scope, inverted, mut path } = question;
        let (max_levels, mut parent) = (path.len() + MAX_HOT_LEVELS, 0);
        self.pick(&scope)?.selection.unfold(scope::direction(inverted), |above, rows| {
            let is_hot = |row: &&TreeRow| row.total.amount as f64 >= HOT_SHARE * parent as f64;
            let row = match path.get(above.len()) {
                Some(&function) => rows.iter().find(|row| row.function == function),
                None => rows.first().filter(is_hot).filter(|_| path.len() < max_levels),
            };
            let Some(row) = row else { return Vec::new() };
            parent = row.total.amount;
            path.extend((path.len() == above.len()).then_some(row.function));
            vec![row.function]
        });
        Ok(path)
    }
}

fn opened_below(path: &[u32], question: &Question) -> FxHashSet<u32> {
    question.open.iter().filter_map(|open| open.strip_prefix(path)?.first().copied()).collect()
}
