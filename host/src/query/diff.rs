//! What changed between two selections, which may come from different builds.

mod scripts;

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{Cost, Field, Key, Metric, Selection, UNSAMPLED, Value, name};
use crate::profile::ANY_JIT_MAP;

/// Many rows are compared at once, so a change counts only beyond this many standard deviations.
const DEVIATIONS: f64 = 3.0;
/// Addresses move with each build, so all of a module's unnamed code is compared as one.
const UNNAMED: &str = "[unnamed]";

pub struct Change<'a> {
    /// In the order of the fields.
    pub values: Vec<Value<'a>>,
    pub before: Cost,
    pub after: Cost,
    /// Whether chance in sampling could explain it.
    pub within_noise: bool,
}

impl Change<'_> {
    pub fn growth(&self) -> i128 {
        i128::from(self.after.amount) - i128::from(self.before.amount)
    }
}

/// Own cost by `keys`: the real changes first, each kind by size.
pub fn diff<'a>(before: &'a Selection, after: &'a Selection, keys: &[Key]) -> (Vec<Field>, Vec<Change<'a>>) {
    // Ids differ from run to run, and names do not.
    let by_name = |key: &Key| match key {
        Key::Process => Key::ProcessName,
        Key::Thread => Key::ThreadName,
        other => *other,
    };
    let keys: Vec<Key> = keys.iter().map(by_name).collect();
    let fields = Key::fields(&keys);
    let mut costs: FxHashMap<Vec<Value>, [Cost; 2]> = FxHashMap::default();
    let scripts = scripts::rows([before.profile(), after.profile()]);
    for (side, selection) in [before, after].into_iter().enumerate() {
        let (columns, run) = (selection.profile().columns(), selection.profile().run());
        let generated = selection.profile().meta().generated_modules();
        for group in selection.own_groups(&keys) {
            let value = |field: Field| field.value(&columns, run, group.id);
            let stable = |&field: &Field| match (field, value(field), value(Field::Module)) {
                (Field::Function, Value::Text(function), Value::Text(module)) if name::is_address(function, module) => {
                    Value::Text(UNNAMED)
                }
                (Field::Function, Value::Text(function), Value::Text(module)) if generated.contains(module) => {
                    Value::Text(scripts[side].get(function).copied().unwrap_or(function))
                }
                (Field::Module, Value::Text(module), _) if generated.contains(module) => Value::Text(ANY_JIT_MAP),
                (_, value, _) => value,
            };
            costs.entry(fields.iter().map(stable).collect()).or_default()[side] += group.own;
        }
    }
    let mut rows: Vec<_> = costs.into_iter().collect();
    if let (true, Some(module)) = (keys.contains(&Key::Function), fields.iter().position(|&it| it == Field::Module)) {
        rows = join_moved(rows, module);
    }
    let grains = [before, after].map(Grain::of);
    let variances = |costs: [Cost; 2]| grains[0].variance(costs[0]) + grains[1].variance(costs[1]);
    let of_all_samples = variances([before.sampled(), after.sampled()]);
    let change = |(values, costs): (Vec<Value<'a>>, [Cost; 2])| {
        // Unsampled time is what all samples leave over, so it has the noise of them all.
        let is_remainder = values.contains(&Value::Text(UNSAMPLED));
        let deviation = (variances(costs) + if is_remainder { of_all_samples } else { 0.0 }).sqrt();
        let within_noise = costs[0].amount.abs_diff(costs[1].amount) as f64 <= DEVIATIONS * deviation;
        Change { values, before: costs[0], after: costs[1], within_noise }
    };
    let mut changes: Vec<Change> = rows.into_iter().map(change).collect();
    changes.sort_by(|a, b| {
        let order = |it: &Change| (it.within_noise, Reverse(it.growth().abs()));
        order(a).cmp(&order(b)).then_with(|| a.values.cmp(&b.values))
    });
    (fields, changes)
}

/// How much one chance event of sampling stands for.
#[derive(Clone, Copy)]
struct Grain {
    interval: u64,
    most: u64,
}

impl Grain {
    fn of(selection: &Selection) -> Grain {
        let metric = selection.query().metric;
        let interval = metric.interval(selection.profile());
        if !metric.is_wait() {
            return Grain { interval, most: u64::MAX };
        }
        // A long wait is one heavy sample, and its length is measured. Chance only shares out the short ones, as
        // coarsely as CPU time is sampled, or half as often where threads are polled.
        let cpu = selection.with_metric(Metric::CpuTime).sampled();
        Grain { interval, most: cpu.amount.checked_div(cpu.samples).unwrap_or(interval).saturating_mul(2) }
    }

    /// Counts are taken as Poisson: the variance of a count is the count.
    fn variance(self, cost: Cost) -> f64 {
        cost.amount as f64 * cost.amount.checked_div(cost.samples).unwrap_or(self.interval).min(self.most) as f64
    }
}

type Row<'a> = (Vec<Value<'a>>, [Cost; 2]);

/// Joins a function that is gone from one module with its namesake that is new in another, as when a build
/// has a version in its file name.
fn join_moved(rows: Vec<Row>, module: usize) -> Vec<Row> {
    let (mut joined, one_sided): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|(_, it)| !it.iter().any(|it| it.is_empty()));
    let mut namesakes: FxHashMap<Vec<Value>, Vec<Row>> = FxHashMap::default();
    for row in one_sided {
        let mut rest = row.0.clone();
        rest.remove(module);
        namesakes.entry(rest).or_default().push(row);
    }
    for mut rows in namesakes.into_values() {
        rows.sort_by_key(|(_, [before, _])| before.is_empty());
        match &rows[..] {
            [(_, [before, _]), (values, [_, after])] if !before.is_empty() && !after.is_empty() => {
                joined.push((values.clone(), [*before, *after]));
            }
            _ => joined.extend(rows),
        }
    }
    joined
}
