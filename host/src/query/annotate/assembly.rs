//! Cost by instruction.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use prof_protocol::{Module, ModuleKind};
use serde::Serialize;

use crate::profile::NONE;
use crate::query::search::membership;
use crate::query::walk::{Slots, Sums};
use crate::query::{Cost, Selection};
use crate::symbolize::{Instruction, ModuleNames, Symbolizer, disassemble};

/// Above any real function; bounds like these come from a damaged symbol.
const MAX_CODE_BYTES: u64 = 4 << 20;
/// Instructions shown around an inlined copy, and at the ends of a folded stretch.
const CONTEXT: usize = 4;
/// A stretch of up to this many instructions is not worth folding.
const MAX_GAP: usize = 30;

/// One unbroken run of code.
#[derive(Debug, Serialize)]
pub struct Assembly {
    /// The function that the code belongs to. It is the caller, where the one asked for was inlined.
    pub function: String,
    pub module: String,
    /// Why there are only the sampled addresses, and no instructions.
    pub problem: Option<&'static str>,
    pub instructions: Vec<InstructionRow>,
}

impl Assembly {
    /// Makes one row of the middle of each long stretch of instructions that cost less than `min_amount` apiece.
    pub fn fold_below(&mut self, min_amount: u64) {
        let is_cold = |row: &InstructionRow| row.total.amount < min_amount;
        let mut rows = Vec::new();
        for stretch in self.instructions.chunk_by(|a, b| is_cold(a) && is_cold(b)) {
            if stretch.len() <= MAX_GAP {
                rows.extend_from_slice(stretch);
                continue;
            }
            let middle = &stretch[CONTEXT..stretch.len() - CONTEXT];
            rows.extend_from_slice(&stretch[..CONTEXT]);
            rows.push(InstructionRow {
                address: middle[0].address,
                text: Some(format!("({} more; --min-percent 0 shows all)", middle.len())),
                own: middle.iter().map(|row| row.own).sum(),
                total: middle.iter().map(|row| row.total).sum(),
                ..Default::default()
            });
            rows.extend_from_slice(&stretch[CONTEXT + middle.len()..]);
        }
        self.instructions = rows;
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct InstructionRow {
    /// In the module's own address space.
    pub address: u64,
    pub text: Option<String>,
    /// The line in the function that was asked for.
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Of the samples taken at the instruction, whichever function was inlined there.
    pub own: Cost,
    /// With what the instruction calls.
    pub total: Cost,
}

/// The sampled addresses of one run of code.
#[derive(Default)]
struct Sampled {
    function: u32,
    costs: BTreeMap<u64, Sums>,
}

impl Selection {
    /// The code of `functions`, and of the places where they were inlined, the hottest run first.
    pub fn assembly(&self, functions: &[u32], symbolizer: &Symbolizer) -> Vec<Assembly> {
        let (columns, meta) = (self.profile().columns(), self.profile().meta());
        let wanted = membership(&columns, functions);
        let is_wanted = |frame: u32| wanted[columns.frames[frame as usize].function as usize];
        let slots =
            Slots::new(&columns, |it| std::iter::once(if columns.frames_of(it).any(is_wanted) { it } else { NONE }));
        let mut runs: BTreeMap<(u32, u64, u64), Sampled> = BTreeMap::new();
        for (id, sums) in self.sum_slots(&slots) {
            let location = &columns.locations[id as usize];
            let run = runs.entry((location.module, location.code_start, location.code_end)).or_default();
            run.function = columns.frames[columns.frames_of(id).start as usize].function;
            run.costs.insert(location.address, sums);
        }
        let name = |function: u32| columns.str(columns.functions[function as usize].name);
        let names: Vec<&str> = (0..).zip(&wanted).filter(|(_, wanted)| **wanted).map(|(id, _)| name(id)).collect();
        let mut all = Vec::new();
        for ((module, start, end), run) in runs {
            let Some(module) = meta.modules.get(module as usize).map(|info| &info.module) else { continue };
            let (instructions, problem) = match decode(symbolizer, module, start..end) {
                Ok(mut instructions) => {
                    if !wanted[run.function as usize] {
                        keep_sampled_part(&mut instructions, &run.costs);
                    }
                    (rows(symbolizer, module, start..end, &instructions, &names), None)
                }
                Err(problem) => (Vec::new(), Some(problem)),
            };
            let instructions = with_costs(instructions, &run.costs);
            all.push(Assembly {
                function: name(run.function).into(),
                module: module.name().into(),
                problem,
                instructions,
            });
        }
        all.sort_by_key(|run| Reverse(run.instructions.iter().map(|row| row.total).sum::<Cost>().amount));
        all
    }
}

fn decode(symbolizer: &Symbolizer, module: &Module, range: Range<u64>) -> Result<Vec<Instruction>, &'static str> {
    let missing = "The module's code is not in the result; give its file to `prof finalize --search-dir DIR`.";
    if module.kind == ModuleKind::Jit {
        return Err("Generated code is not kept, so these are only its sampled addresses.");
    }
    if range.is_empty() || range.end - range.start > MAX_CODE_BYTES {
        return Err(
            "The function's bounds are unknown; give the module's symbols to `prof finalize --search-dir DIR`.",
        );
    }
    let code = symbolizer.code(module, range.clone()).ok_or(missing)?;
    disassemble(module.arch, &code, range.start).map_err(|_| "The code could not be disassembled.")
}

fn keep_sampled_part(instructions: &mut Vec<Instruction>, costs: &BTreeMap<u64, Sums>) {
    let after = |address: &u64| instructions.partition_point(|it| it.address <= *address);
    let (first, last) = (costs.keys().next().map_or(0, after), costs.keys().next_back().map_or(0, after));
    instructions.truncate(last + CONTEXT);
    instructions.drain(..first.saturating_sub(CONTEXT + 1));
}

/// Gives each instruction its line, and each call that leaves `code` its callee. Returns them with their ends.
fn rows(
    symbolizer: &Symbolizer,
    module: &Module,
    code: Range<u64>,
    instructions: &[Instruction],
    wanted: &[&str],
) -> Vec<(u64, InstructionRow)> {
    let callee = |instruction: &Instruction| instruction.target().filter(|target| !code.contains(target));
    let mut addresses: Vec<u64> = instructions.iter().flat_map(|it| [Some(it.address), callee(it)]).flatten().collect();
    addresses.sort_unstable();
    addresses.dedup();
    let ModuleNames { places, functions, files, .. } = symbolizer.resolve(module, &addresses);
    let place = |address: u64| &places[addresses.partition_point(|&other| other < address)];
    let row = |instruction: &Instruction| {
        let mut text = format!("{:7} {}", instruction.mnemonic, instruction.operands).trim_end().to_owned();
        if let Some(callee) = callee(instruction).map(place).filter(|place| place.named) {
            text += &format!(" <{}>", functions[callee.frames[0].function as usize]);
        }
        let frames = &place(instruction.address).frames;
        let frame = frames.iter().find(|it| wanted.contains(&&*functions[it.function as usize])).unwrap_or(&frames[0]);
        let file = frame.file.map(|file| files[file as usize].path.clone());
        let row = InstructionRow {
            address: instruction.address,
            text: Some(text),
            file,
            line: frame.line,
            ..Default::default()
        };
        (instruction.address.saturating_add(instruction.size), row)
    };
    instructions.iter().map(row).collect()
}

/// A caller's address lies within its call. An address that no instruction covers gets a row of its own.
fn with_costs(mut rows: Vec<(u64, InstructionRow)>, costs: &BTreeMap<u64, Sums>) -> Vec<InstructionRow> {
    let mut uncovered = Vec::new();
    for (&address, &Sums { own, total }) in costs {
        let index = rows.partition_point(|(end, _)| *end <= address);
        match rows.get_mut(index).filter(|(_, row)| row.address <= address) {
            Some((_, row)) => (row.own, row.total) = (row.own + own, row.total + total),
            None => uncovered.push(InstructionRow { address, own, total, ..Default::default() }),
        }
    }
    rows.into_iter().map(|(_, row)| row).chain(uncovered).collect()
}
