//! The open rows of a tree that is unfolded by hand, all in one walk.

use super::{Cursor, Direction, Grower, Pruning, Steps, TreeRow};
use crate::profile::NONE;
use crate::query::Selection;

impl Selection {
    /// Calls `open` with the top level, and then with the children of each row whose function it returns. It
    /// gets the parent's path and the rows, hottest first. Parents come before their children.
    pub fn unfold(&self, direction: Direction, mut open: impl FnMut(&[u32], Vec<TreeRow>) -> Vec<u32>) {
        let _phase = tracing::info_span!("unfold").entered();
        let columns = self.profile().columns();
        let steps = Steps { selection: self, columns, cost_before: self.cost_before(), direction };
        let mut grower = Grower { steps, pruning: Pruning::CHILDREN, branch_of: vec![NONE; columns.functions.len()] };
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
        let rows = self.branches(cursors.clone(), 0).into_iter().rev();
        let mut opened = open(path, rows.map(|branch| TreeRow { depth: path.len(), ..branch.row }).collect());
        opened.retain(|&function| (function as usize) < self.branch_of.len());
        let mut next = vec![Vec::new(); opened.len()];
        if !opened.is_empty() {
            (0..).zip(&opened).for_each(|(index, &function)| self.branch_of[function as usize] = index);
            cursors.for_each(|cursor| {
                if let Some(next) = next.get_mut(self.branch_of[self.steps.function(&cursor) as usize] as usize) {
                    self.steps.advance(cursor, next);
                }
            });
            opened.iter().for_each(|&function| self.branch_of[function as usize] = NONE);
        }
        let paths = opened.into_iter().map(|function| [path, &[function]].concat());
        paths.zip(next).filter(|(_, cursors)| !cursors.is_empty()).collect()
    }
}
