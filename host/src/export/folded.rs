//! Folded stacks: `process;outermost;…;leaf WEIGHT`.

use std::io::{self, Write};

use crate::query::{Direction, Pruning, Selection};
use crate::ui;

/// What `pruning` leaves out is charged to its caller, so the weights' sum stays the same.
pub(super) fn write(
    selection: &Selection,
    pruning: Pruning,
    frame: fn(&str) -> String,
    out: &mut dyn Write,
) -> io::Result<()> {
    let columns = selection.profile().columns();
    let interval = selection.query().metric.interval(selection.profile());
    let mut names: Vec<Option<String>> = vec![None; columns.functions.len()];
    let mut lines = Lines { out, interval, stack: String::new(), open: Vec::new() };
    selection.visit_tree(Direction::TopDown, &[], pruning, |row| {
        lines.close_from(row.depth)?;
        let name = names[row.function as usize].get_or_insert_with(|| frame(columns.str(row.function(&columns).name)));
        lines.enter(name, row.total.amount);
        Ok::<_, io::Error>(())
    })?;
    lines.close_from(0)
}

/// A name that can break neither the line nor the stack. Rust's `[u8; 4]` becomes `[u8, 4]`.
pub(super) fn frame(name: &str) -> String {
    let name = ui::printable_name(name.trim()).replace(';', ",");
    if name.is_empty() { "[unnamed]".to_owned() } else { name }
}

struct Lines<'a> {
    out: &'a mut dyn Write,
    interval: u64,
    stack: String,
    /// For each frame of `stack`: the length before it, and the amount that no callee has taken.
    open: Vec<(usize, u64)>,
}

impl Lines<'_> {
    fn enter(&mut self, name: &str, amount: u64) {
        let length = self.stack.len();
        if let Some((_, left)) = self.open.last_mut() {
            *left = left.saturating_sub(amount);
            self.stack.push(';');
        }
        self.stack.push_str(name);
        self.open.push((length, amount));
    }

    fn close_from(&mut self, depth: usize) -> io::Result<()> {
        while self.open.len() > depth
            && let Some((length, amount)) = self.open.pop()
        {
            if amount > 0 {
                writeln!(self.out, "{} {}", self.stack, super::weight(amount, self.interval))?;
            }
            self.stack.truncate(length);
        }
        Ok(())
    }
}
