//! The open rows of a tree that is unfolded by hand, all in one walk.

use rustc_hash::FxHashSet;

use super::{Branch, Cursor, Direction, Grower, Pruning, TreeRow};
use crate::query::Selection;

impl Selection {
    /// Calls `open` with the top level, and then with the children of each row whose function it returns. It
    /// gets the parent's path and the rows, hottest first. Parents come before their children.
    pub fn unfold(&self, direction: Direction, mut open: impl FnMut(&[u32], Vec<TreeRow>) -> Vec<u32>) {
        let _phase = tracing::info_span!("unfold").entered();
        let mut grower = Grower::new(self, direction, Pruning::CHILDREN);
        let steps = grower.steps;
        let mut pending = grower.unfold(&[], steps.first(), &mut open);
        while let Some((path, cursors)) = pending.pop() {
            pending.extend(grower.unfold(&path, cursors.iter().copied(), &mut open));
        }
    }
}

impl Grower<'_> {
    /// The path of each row that `open` picks, and the cursors of its children.
    fn unfold(
        &mut self,
        path: &[u32],
        cursors: impl Iterator<Item = Cursor> + Clone,
        open: &mut impl FnMut(&[u32], Vec<TreeRow>) -> Vec<u32>,
    ) -> Vec<(Vec<u32>, Vec<Cursor>)> {
        let mut branches = self.branches(cursors.clone(), 0);
        let rows = branches.iter().rev().map(|branch| TreeRow { depth: path.len(), ..branch.row });
        let opened = FxHashSet::from_iter(open(path, rows.collect()));
        branches.retain(|branch| opened.contains(&branch.row.function));
        self.advance(cursors, &mut branches);
        branches.retain(|branch| !branch.next.is_empty());
        branches.into_iter().map(|Branch { row, next }| ([path, &[row.function]].concat(), next)).collect()
    }
}
