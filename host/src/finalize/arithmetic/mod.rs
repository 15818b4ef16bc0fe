//! Counts the arithmetic in each sampled basic block, while finalizing, so that reports need no binary.
//!
//! A sample lands a few instructions after the slow one, so a single instruction says little. But all
//! instructions of a block run equally often.

mod classify;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use prof_protocol::{Analysis, Arch};
use rayon::prelude::*;

use crate::profile::{Block, Location, ModuleInfo, Run, Survey, Width};
use crate::symbolize::{Instruction, Symbolizer, disassemble};
use classify::{ends_block, width};

/// Only the hottest functions are disassembled, which bounds the wait.
const MAX_FUNCTIONS: usize = 400;
const MAX_FUNCTION_BYTES: u64 = 1 << 20;

/// `leaves` has each stack's sampled location and weight.
pub(super) fn survey(
    run: &Run,
    leaves: impl Iterator<Item = (u32, u64)>,
    locations: &[Location],
    modules: &[ModuleInfo],
    symbolizer: &Symbolizer,
) -> Survey {
    let mut survey = Survey::default();
    if run.starts().all(|start| start.analysis != Analysis::HpcPerformance) {
        return survey;
    }
    let _phase = tracing::info_span!("disassemble").entered();
    type Bounds = (u32, u64, u64);
    let mut functions: BTreeMap<Bounds, (u64, Vec<u32>)> = BTreeMap::new();
    for (id, weight) in leaves {
        let Location { module, code_start, code_end, .. } = locations[id as usize];
        if modules.get(module as usize).is_some_and(|info| !info.module.kind.is_kernel()) {
            let (sum, sampled) = functions.entry((module, code_start, code_end)).or_default();
            *sum = sum.saturating_add(weight);
            sampled.push(id);
        }
    }
    let mut functions: Vec<_> = functions.into_iter().collect();
    functions.sort_by_key(|(_, (weight, _))| Reverse(*weight));
    let examine = |(order, ((index, start, end), (_, sampled))): (usize, &(Bounds, (u64, Vec<u32>)))| {
        let module = &modules[*index as usize].module;
        let is_wanted = order < MAX_FUNCTIONS && (1..=MAX_FUNCTION_BYTES).contains(&end.wrapping_sub(*start));
        let code = is_wanted.then(|| symbolizer.code(module, *start..*end)).flatten()?;
        let mut blocks = blocks(*index, module.arch, &disassemble(module.arch, &code, *start).ok()?);
        blocks.retain(|it| sampled.iter().any(|&id| (it.start..it.end).contains(&locations[id as usize].address)));
        Some(blocks)
    };
    let examined: Vec<_> = functions.par_iter().enumerate().map(examine).collect();
    for (blocks, (_, (_, sampled))) in examined.into_iter().zip(functions) {
        match blocks {
            Some(blocks) => survey.blocks.extend(blocks),
            None => survey.unexamined.extend(sampled),
        }
    }
    survey.blocks.sort_by_key(|block| (block.module, block.start));
    survey.unexamined.sort_unstable();
    survey.unexamined.dedup();
    survey
}

/// Those that have arithmetic.
fn blocks(module: u32, arch: Arch, code: &[Instruction]) -> Vec<Block> {
    let mut targets: Vec<u64> = code.iter().filter_map(Instruction::target).collect();
    targets.sort_unstable();
    let runs = code.chunk_by(|one, next| !ends_block(one) && targets.binary_search(&next.address).is_err());
    let block = |run: &[Instruction]| {
        let mut arithmetic = [0; Width::ALL.len()];
        run.iter().filter_map(|it| width(arch, it)).for_each(|width| arithmetic[width as usize] += 1);
        let (start, end) = (run.first()?.address, run.last().map(|it| it.address.saturating_add(it.size))?);
        (arithmetic.iter().any(|&count| count > 0)).then_some(Block {
            module,
            start,
            end,
            instructions: run.len() as u32,
            arithmetic,
        })
    };
    runs.filter_map(block).collect()
}
