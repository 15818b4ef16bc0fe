//! One function: its whole name, its source and its machine code.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Api;
use super::label::{Label, NAME_CELLS};
use super::scope::Scope;
use crate::query::annotate::{Assembly, InstructionRow, Listing};
use crate::query::{Cost, Filter, Subject, name};
use crate::symbolize::Symbolizer;
use crate::ui;

/// An inlined function has a run of code at each place.
const MAX_RUNS: usize = 12;
/// A longer run keeps only the instructions near its hottest.
const MAX_INSTRUCTIONS: usize = 1000;
const CONTEXT: usize = 3;

#[derive(Deserialize)]
pub struct Question {
    #[serde(default)]
    scope: Scope,
    function: u32,
}

#[derive(Serialize)]
pub struct Source {
    whole: u64,
    files: Vec<Listing>,
}

#[derive(Serialize)]
pub struct Code {
    whole: u64,
    runs: Vec<Run>,
    runs_left_out: usize,
}

#[derive(Serialize)]
struct Run {
    function: String,
    module: String,
    problem: Option<&'static str>,
    instructions: Vec<Instruction>,
}

#[derive(Serialize)]
struct Instruction {
    /// In hex, since a kernel's addresses do not fit a JavaScript number.
    address: String,
    text: Option<String>,
    file: Option<String>,
    line: Option<u32>,
    own: Cost,
    total: Cost,
    follows_gap: bool,
}

impl Api {
    fn known(&self, function: u32) -> Result<u32> {
        ensure!((function as usize) < self.profile.columns().functions.len(), "this result has no function {function}");
        Ok(function)
    }

    pub(super) fn function(&self, question: Question) -> Result<Label> {
        let (columns, function) = (self.profile.columns(), self.known(question.function)?);
        let value = columns.str(columns.functions[function as usize].name).to_owned();
        let filter = Filter { subject: Subject::Stack, negated: false, value };
        let filter = columns.functions[function as usize].is_code().then(|| filter.to_string());
        Ok(Label { filter, ..Label::of_function(&self.profile, function, usize::MAX) })
    }

    pub(super) fn source(&self, question: Question) -> Result<Source> {
        let selection = &self.pick(&question.scope)?.selection;
        let files = selection.source(&[self.known(question.function)?], &self.sources);
        Ok(Source { whole: selection.whole(), files })
    }

    pub(super) fn assembly(&self, question: Question) -> Result<Code> {
        let selection = &self.pick(&question.scope)?.selection;
        let symbolizer = self.symbolizer.get_or_init(|| Symbolizer::new(&self.result, Arc::default()));
        let runs = selection.assembly(&[self.known(question.function)?], symbolizer);
        let runs_left_out = runs.len().saturating_sub(MAX_RUNS);
        Ok(Code { whole: selection.whole(), runs: runs.into_iter().take(MAX_RUNS).map(run).collect(), runs_left_out })
    }
}

fn run(Assembly { function, module, problem, instructions }: Assembly) -> Run {
    let kept = kept(&instructions);
    let instruction = |(index, row): (usize, InstructionRow)| Instruction {
        address: format!("{:x}", row.address),
        text: row.text.map(|text| ui::printable_name(&text).into_owned()),
        file: row.file,
        line: row.line,
        own: row.own,
        total: row.total,
        follows_gap: index > 0 && !kept[index - 1],
    };
    let instructions =
        instructions.into_iter().enumerate().filter(|&(index, _)| kept[index]).map(instruction).collect();
    let function = ui::printable_name(&name::shorten(&function, NAME_CELLS)).into_owned();
    Run { function, module, problem, instructions }
}

fn kept(instructions: &[InstructionRow]) -> Vec<bool> {
    let mut kept = vec![instructions.len() <= MAX_INSTRUCTIONS; instructions.len()];
    let mut sampled: Vec<usize> = (0..instructions.len()).filter(|&it| !instructions[it].total.is_empty()).collect();
    sampled.sort_by_key(|&index| std::cmp::Reverse(instructions[index].total.amount));
    for index in sampled.into_iter().take(MAX_INSTRUCTIONS / CONTEXT) {
        kept[index.saturating_sub(CONTEXT)..instructions.len().min(index + CONTEXT + 1)].fill(true);
    }
    kept
}
