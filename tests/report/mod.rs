//! `prof report` and `prof diff`, and the profile behind them.

mod annotate;
mod diff;
mod findings;
mod formats;
mod guesses;
mod output;
mod profile;
mod queries;
mod real;

use std::collections::BTreeMap;

use serde_json::Value;

/// A report's rows as whole milliseconds of `figure`, by the `/`-joined values of `keys`.
#[track_caller]
fn milliseconds(rows: &Value, keys: &str, figure: &str) -> BTreeMap<String, u64> {
    let rows = rows.as_array().unwrap();
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let key = |row: &Value| keys.split('/').map(|key| text(&row[key])).collect::<Vec<_>>().join("/");
    let figures: BTreeMap<_, _> =
        rows.iter().map(|row| (key(row), (row[figure].as_f64().unwrap() * 1e3).round() as u64)).collect();
    assert_eq!(figures.len(), rows.len(), "rows share a key: {rows:?}");
    figures.into_iter().filter(|(_, figure)| *figure > 0).collect()
}

fn expected(rows: &[(&str, u64)]) -> BTreeMap<String, u64> {
    rows.iter().map(|&(key, figure)| (key.to_owned(), figure)).collect()
}

fn sum(rows: &Value, figure: &str) -> f64 {
    rows.as_array().unwrap().iter().map(|row| row[figure].as_f64().unwrap()).sum()
}
