//! Call trees by function, in either direction, made only as far as they are asked for.
//!
//! The profile's tree has a node for each address. A row of a call tree is a set of cursors into it, which
//! all stand on a frame of one function; its children come from moving each cursor one frame on.

mod unfold;

use std::cmp::Reverse;
use std::convert::Infallible;
use std::ops::Range;

use serde::Serialize;

use super::search::membership;
use super::{Cost, Selection};
use crate::profile::{Columns, Function, NONE, Node};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// From the processes to the sampled functions. With a minimum cost, this is a flame graph's data.
    TopDown,
    /// From the sampled functions to their callers.
    BottomUp,
}

/// How much of a tree to make.
#[derive(Clone, Copy, Debug)]
pub struct Pruning {
    /// How many levels. 1 gives the children alone.
    pub levels: usize,
    /// Rows with a smaller total are left out.
    pub min_amount: u64,
    /// How many rows the first level may have.
    pub first_level_rows: usize,
}

impl Pruning {
    pub const NONE: Pruning = Pruning { levels: usize::MAX, min_amount: 0, first_level_rows: usize::MAX };
    const CHILDREN: Pruning = Pruning { levels: 1, ..Pruning::NONE };
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct TreeRow {
    /// 0 for the children of the path that was asked about.
    pub depth: usize,
    /// An index into [`Columns::functions`].
    pub function: u32,
    /// Of the stacks that end here. It is less than `total` exactly where the row has children.
    pub own: Cost,
    pub total: Cost,
    /// Whether every call here was inlined.
    pub inlined: bool,
}

#[derive(Clone, Copy)]
struct Cursor {
    node: Node,
    frame: u32,
    cost: Cost,
}

struct Branch {
    row: TreeRow,
    /// The cursors of its children.
    next: Vec<Cursor>,
}

impl Selection {
    /// The rows below `path` in preorder, the hottest of siblings first. `path` holds the `function` of each
    /// row from the top; an empty one gives the whole tree. The unsampled time is not in it.
    pub fn tree(&self, direction: Direction, path: &[u32], pruning: Pruning) -> Vec<TreeRow> {
        gather(|visit| self.visit_tree(direction, path, pruning, visit))
    }

    /// As [`tree`](Self::tree), without holding the rows.
    pub fn visit_tree<E>(
        &self,
        direction: Direction,
        path: &[u32],
        pruning: Pruning,
        visit: impl FnMut(TreeRow) -> Result<(), E>,
    ) -> Result<(), E> {
        let _phase = tracing::info_span!("tree").entered();
        let mut grower = Grower::new(self, direction, pruning);
        let steps = grower.steps;
        let first_level = match path.split_first() {
            None => grower.branches(steps.first(), 0),
            Some((&first, rest)) => {
                let start = steps.past(steps.first(), first);
                let cursors = rest.iter().fold(start, |cursors, &function| steps.past(cursors.into_iter(), function));
                grower.branches(cursors.iter().copied(), 0)
            }
        };
        grower.grow(first_level, visit)
    }

    /// Each of `functions` with its callers, as in a bottom-up [`tree`](Self::tree), but with the cost of what it
    /// calls too. Of recursive calls, the outermost counts.
    pub fn callers(&self, functions: &[u32], pruning: Pruning) -> Vec<TreeRow> {
        let mut grower = Grower::new(self, Direction::BottomUp, pruning);
        let steps = grower.steps;
        let members = membership(&steps.columns, functions);
        let is_wanted = |frame: u32| members[steps.columns.frames[frame as usize].function as usize];
        let mut cursors = Vec::new();
        self.for_each_outermost(is_wanted, |node, stacks| {
            // Where inlines are folded, the function that one was inlined into stands for it.
            let frame = steps.frames(node).find(|&frame| is_wanted(frame)).unwrap_or(steps.frames(node).start);
            let cost = steps.cost_of(stacks);
            cursors.extend((cost.samples > 0).then_some(Cursor { node, frame, cost }));
        });
        let first_level = grower.branches(cursors.into_iter(), 0);
        gather(|visit| grower.grow(first_level, visit))
    }
}

fn gather(
    walk: impl FnOnce(&mut dyn FnMut(TreeRow) -> Result<(), Infallible>) -> Result<(), Infallible>,
) -> Vec<TreeRow> {
    let mut rows = Vec::new();
    let Ok(()) = walk(&mut |row| {
        rows.push(row);
        Ok(())
    });
    rows
}

/// Moves cursors.
#[derive(Clone, Copy)]
struct Steps<'a> {
    selection: &'a Selection,
    columns: Columns<'a>,
    cost_before: &'a [Cost],
    direction: Direction,
}

impl Steps<'_> {
    /// The cursors of the top level.
    fn first(&self) -> impl Iterator<Item = Cursor> + Clone {
        let (mut roots, mut stacks) = (Vec::new(), 0);
        match self.direction {
            Direction::TopDown => self.children(Node::TOP, &mut roots),
            Direction::BottomUp => stacks = self.columns.stack_count(),
        }
        let leaves = self
            .selection
            .stacks_in(0..stacks)
            .map(|(stack, cost)| self.innermost(self.selection.own_node(&self.columns, stack), cost));
        roots.into_iter().chain(leaves)
    }

    /// Moves on the cursors that stand on `function`, and drops the others.
    fn past(&self, cursors: impl Iterator<Item = Cursor>, function: u32) -> Vec<Cursor> {
        let mut next = Vec::new();
        cursors.filter(|cursor| self.function(cursor) == function).for_each(|cursor| self.advance(cursor, &mut next));
        next
    }

    #[inline]
    fn function(&self, cursor: &Cursor) -> u32 {
        self.columns.frames[cursor.frame as usize].function
    }

    #[inline]
    fn frames(&self, node: Node) -> Range<u32> {
        self.selection.frames_of(&self.columns, self.columns.location_at(node))
    }

    #[inline]
    fn innermost(&self, node: Node, cost: Cost) -> Cursor {
        Cursor { node, frame: self.frames(node).end - 1, cost }
    }

    #[inline]
    fn cost_of(&self, stacks: Range<u32>) -> Cost {
        self.cost_before[stacks.end as usize] - self.cost_before[stacks.start as usize]
    }

    fn children(&self, parent: Node, cursors: &mut Vec<Cursor>) {
        self.columns.for_each_child(parent, |node, stacks| {
            let cost = self.cost_of(stacks);
            if cost.samples > 0 {
                cursors.push(Cursor { node, frame: self.frames(node).start, cost });
            }
        });
    }

    /// The cost of the stacks that end at the cursor, and whether its frame is inlined.
    #[inline]
    fn inspect(&self, Cursor { node, frame, cost }: Cursor) -> (Cost, bool) {
        let frames = self.frames(node);
        let ending = match self.direction {
            Direction::TopDown if frame + 1 == frames.end && node == self.columns.leaf(node.stack) => {
                self.cost_of(node.stack..node.stack + 1)
            }
            Direction::BottomUp if frame == frames.start && self.columns.caller(node).is_none() => cost,
            _ => Cost::default(),
        };
        (ending, frame > frames.start)
    }

    #[inline]
    fn advance(&self, cursor @ Cursor { node, frame, cost }: Cursor, next: &mut Vec<Cursor>) {
        let frames = self.frames(node);
        match self.direction {
            Direction::TopDown if frame + 1 < frames.end => next.push(Cursor { frame: frame + 1, ..cursor }),
            Direction::TopDown => self.children(node, next),
            Direction::BottomUp if frame > frames.start => next.push(Cursor { frame: frame - 1, ..cursor }),
            Direction::BottomUp => match self.columns.caller(node).map(|caller| self.innermost(caller, cost)) {
                None => {}
                // Siblings meet in their parent, and travel on as one.
                Some(caller) => match next.last_mut() {
                    Some(last) if (last.node, last.frame) == (caller.node, caller.frame) => last.cost += cost,
                    _ => next.push(caller),
                },
            },
        }
    }
}

struct Grower<'a> {
    steps: Steps<'a>,
    pruning: Pruning,
    /// By function. All `NONE` between calls.
    branch_of: Vec<u32>,
}

impl<'a> Grower<'a> {
    fn new(selection: &'a Selection, direction: Direction, pruning: Pruning) -> Self {
        let columns = selection.profile().columns();
        let steps = Steps { selection, columns, cost_before: selection.cost_before(), direction };
        Grower { steps, pruning, branch_of: vec![NONE; columns.functions.len()] }
    }

    fn grow<E>(&mut self, mut pending: Vec<Branch>, mut visit: impl FnMut(TreeRow) -> Result<(), E>) -> Result<(), E> {
        while let Some(Branch { row, next }) = pending.pop() {
            visit(row)?;
            if !next.is_empty() {
                pending.extend(self.branches(next.iter().copied(), row.depth + 1));
            }
        }
        Ok(())
    }

    /// Groups cursors by function, the hottest last.
    fn branches(&mut self, cursors: impl Iterator<Item = Cursor> + Clone, depth: usize) -> Vec<Branch> {
        let Grower { steps, pruning, branch_of } = self;
        let mut branches: Vec<Branch> = Vec::new();
        cursors.clone().for_each(|cursor| {
            let function = steps.function(&cursor);
            let index = &mut branch_of[function as usize];
            if *index == NONE {
                *index = branches.len() as u32;
                let row = TreeRow { depth, function, own: Cost::default(), total: Cost::default(), inlined: true };
                branches.push(Branch { row, next: Vec::new() });
            }
            let (own, inlined) = steps.inspect(cursor);
            let row = &mut branches[*index as usize].row;
            row.own += own;
            row.total += cursor.cost;
            row.inlined &= inlined;
        });
        branches.iter().for_each(|branch| branch_of[branch.row.function as usize] = NONE);
        branches.retain(|branch| branch.row.total.amount >= pruning.min_amount);
        branches.sort_unstable_by_key(|branch| (branch.row.total.amount, Reverse(branch.row.function)));
        if depth == 0 {
            branches.drain(..branches.len().saturating_sub(pruning.first_level_rows));
        }
        if depth + 1 < pruning.levels {
            self.advance(cursors, &mut branches);
        }
        branches
    }

    /// Gives each of `branches` the cursors of its children.
    fn advance(&mut self, cursors: impl Iterator<Item = Cursor>, branches: &mut [Branch]) {
        if branches.is_empty() {
            return;
        }
        let Grower { steps, branch_of, .. } = self;
        (0..).zip(&*branches).for_each(|(index, branch)| branch_of[branch.row.function as usize] = index);
        cursors.for_each(|cursor| {
            if let Some(branch) = branches.get_mut(branch_of[steps.function(&cursor) as usize] as usize) {
                steps.advance(cursor, &mut branch.next);
            }
        });
        branches.iter().for_each(|branch| branch_of[branch.row.function as usize] = NONE);
    }
}

impl TreeRow {
    pub fn has_children(&self) -> bool {
        self.own.samples < self.total.samples
    }

    pub fn function<'a>(&self, columns: &Columns<'a>) -> &'a Function {
        &columns.functions[self.function as usize]
    }
}
