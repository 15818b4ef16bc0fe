//! The flame graph's boxes, and what a search finds.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Api;
use super::label::{Kind, Label, NAME_CELLS};
use super::scope::{self, Scope};
use crate::numbering::Numbering;
use crate::query::{Cost, Pruning, TreeRow, name, search_functions};
use crate::ui;

/// Below the box that is zoomed to. Zooming further shows the rest.
const MAX_LEVELS: usize = 250;
const MAX_WIDTH: u64 = 4000;
/// With more boxes than this, the narrowest are left out too.
const MAX_BOXES: usize = 30_000;
const MIN_CAPTION_CELLS: usize = 3;

#[derive(Deserialize)]
pub struct Question {
    scope: Scope,
    inverted: bool,
    /// The functions from the top to the box that fills the width.
    zoom: Vec<u32>,
    /// In pixels.
    width: u64,
    /// How many characters fit in the width.
    cells: u16,
}

#[derive(Serialize)]
pub struct Answer {
    whole: u64,
    /// As much of the question's as has samples.
    zoom: Vec<u32>,
    labels: Vec<Label>,
    /// In preorder. The first stands for all samples.
    boxes: Vec<FlameBox>,
    /// Whether there are levels below the last.
    goes_deeper: bool,
}

/// Depth, an index into the labels, own amount, total amount, samples, whether it is inlined, and its caption.
#[derive(Serialize)]
struct FlameBox(usize, u32, u64, u64, u64, bool, String);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Subject {
    All,
    Function(u32),
    Unsampled,
}

#[derive(Deserialize)]
pub struct Search {
    scope: Scope,
    text: String,
}

#[derive(Serialize)]
pub struct Found {
    functions: Vec<u32>,
    /// Of the samples with any of them in the stack.
    total: Cost,
    whole: u64,
}

impl Api {
    pub(super) fn flame(&self, question: Question) -> Result<Answer> {
        let (picked, direction) = (self.pick(&question.scope)?, scope::direction(question.inverted));
        let (selection, columns) = (&picked.selection, self.profile.columns());
        let mut above: Vec<TreeRow> = Vec::new();
        if !question.zoom.is_empty() {
            selection.unfold(direction, |path, rows| {
                let row = rows.into_iter().find(|row| question.zoom.get(path.len()) == Some(&row.function));
                above.extend(row);
                row.iter().filter(|_| above.len() < question.zoom.len()).map(|row| row.function).collect()
            });
        }
        let zoom: Vec<u32> = above.iter().map(|row| row.function).collect();
        let whole = selection.whole();
        let shown = above.last().map_or(whole, |row| row.total.amount).max(1);
        let min_amount = shown / question.width.clamp(1, MAX_WIDTH);
        let mut below = selection.tree(direction, &zoom, Pruning { levels: MAX_LEVELS, min_amount, ..Pruning::NONE });
        keep_widest(&mut below);

        let cells = |amount: u64| (amount.min(shown) as f64 / shown as f64 * f64::from(question.cells)) as usize;
        let mut subjects = Numbering::default();
        let all = subjects.number(Subject::All);
        let mut boxes = vec![FlameBox(0, all, 0, whole, selection.sampled().samples, false, "all".into())];
        let lowered = below.iter().map(|row| TreeRow { depth: row.depth + zoom.len(), ..*row });
        for TreeRow { depth, function, own, total, inlined } in above.iter().copied().chain(lowered) {
            let label = subjects.number(Subject::Function(function));
            let caption = caption(columns.str(columns.functions[function as usize].name), cells(total.amount));
            boxes.push(FlameBox(depth + 1, label, own.amount, total.amount, total.samples, inlined, caption));
        }
        if let (unsampled @ 1.., []) = (selection.unsampled_ns(), &zoom[..]) {
            let label = subjects.number(Subject::Unsampled);
            boxes.push(FlameBox(
                1,
                label,
                unsampled,
                unsampled,
                0,
                false,
                caption(&Label::unsampled().name, cells(unsampled)),
            ));
        }
        let label = |subject| match subject {
            Subject::All => Label::plain("all", Kind::Group),
            Subject::Function(function) => Label::of_function(&self.profile, function, NAME_CELLS),
            Subject::Unsampled => Label::unsampled(),
        };
        let goes_deeper = below.iter().any(|row| row.depth + 1 == MAX_LEVELS && row.has_children());
        Ok(Answer { whole, zoom, labels: subjects.into_values().into_iter().map(label).collect(), boxes, goes_deeper })
    }

    pub(super) fn search(&self, search: Search) -> Result<Found> {
        let (picked, found) = (self.pick(&search.scope)?, search_functions(&self.profile, &search.text));
        Ok(Found {
            total: picked.selection.cost_through(&found),
            functions: (0..).zip(found).filter(|&(_, found)| found).map(|(function, _)| function).collect(),
            whole: picked.selection.whole(),
        })
    }
}

/// No box is wider than its parent, so what is left is still a tree.
fn keep_widest(rows: &mut Vec<TreeRow>) {
    if rows.len() > MAX_BOXES {
        let mut amounts: Vec<u64> = rows.iter().map(|row| row.total.amount).collect();
        let too_narrow = *amounts.select_nth_unstable(rows.len() - MAX_BOXES - 1).1;
        rows.retain(|row| row.total.amount > too_narrow);
    }
}

/// Parameters and template arguments go first, then the outer scopes, then the end of the name.
fn caption(function: &str, cells: usize) -> String {
    if cells < MIN_CAPTION_CELLS {
        return String::new();
    }
    let bare = name::scripted(function)
        .map_or_else(|| name::bare(function), |own| if own.is_empty() { "(anonymous)" } else { own }.to_owned());
    let bare = Some(bare.trim_end_matches(" const").trim_end_matches("::")).filter(|it| !it.is_empty());
    let bare = ui::printable_name(bare.unwrap_or(function));
    let mut rest = &*bare;
    while let Some((_, inner)) = rest.split_once("::").filter(|_| console::measure_text_width(rest) >= cells) {
        rest = inner;
    }
    console::truncate_str(rest, cells - 1, "…").into_owned()
}
