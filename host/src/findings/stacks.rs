//! Stacks that did not reach their thread's entry.

use prof_protocol::raw::{Ending, MAX_STACK_DEPTH};
use prof_protocol::{Finding, Module, ModuleKind};

use crate::profile::Meta;
use crate::query::share;

const MIN_SHARE: f64 = 0.02;
/// A few stacks are cut in any run, such as those of a process's first and last instructions.
const MIN_WEIGHT: u64 = 5;
const MAX_CAUSES: usize = 3;

pub(super) fn truncated(meta: &Meta) -> Option<Finding> {
    let all = meta.run.weight();
    let truncated = meta.truncated_weight();
    if truncated < MIN_WEIGHT || share(truncated, all) < MIN_SHARE {
        return None;
    }
    let mut message = format!(
        "{:.1}% of the stacks are [truncated], so their outer callers' totals are too low; self times are right.",
        100.0 * share(truncated, all)
    );
    let is_imported = meta.run.streams.iter().flat_map(|stream| &stream.findings).any(|it| it.id == super::IMPORTED);
    let main_causes = meta.truncations.iter().enumerate().take(MAX_CAUSES);
    for (_, it) in main_causes.filter(|(index, it)| *index == 0 || share(it.weight, truncated) >= 0.1) {
        let (ending, info) = (Ending::ALL.get(it.ending as usize)?, meta.modules.get(it.module as usize)?);
        let (part, name) = (100.0 * share(it.weight, all), info.module.name());
        message += &format!(" {part:.1}% end in {name}: {}.", cause(*ending, &info.module, is_imported));
    }
    Some(Finding::new("truncated-stacks", message))
}

fn cause(ending: Ending, module: &Module, is_imported: bool) -> String {
    match (ending, module.kind) {
        (Ending::TooDeep, _) => format!("they are deeper than the limit of {MAX_STACK_DEPTH} frames"),
        (Ending::SwitchedStack, _) => "the code runs on a stack of its own, as Go's scheduler and collector do".into(),
        (Ending::Damaged, _) => "their callers were in the damaged part of the raw data".into(),
        (Ending::StackCut, _) if is_imported => {
            "perf recorded no more of the stack; record with --call-graph dwarf, or for deep stacks with \
             --call-graph dwarf,65528"
                .into()
        }
        (Ending::NoUnwindInfo, ModuleKind::Elf) if is_imported => {
            "it has no unwind tables there; give `prof import` its debug file with --search-dir, or build it with \
             -fasynchronous-unwind-tables"
                .into()
        }
        (Ending::StackCut, _) => {
            "the stack was larger than the kernel's copy of it; --sampler ptrace reads whole stacks".into()
        }
        (_, ModuleKind::Unread) => format!(
            "the target could not read it ({}); make it readable for the user who collects",
            module.problem.as_deref().unwrap_or("no reason given")
        ),
        (_, ModuleKind::Jit) => {
            "generated code can be unwound only by frame pointers; have the runtime keep them, as java does with \
             -XX:+PreserveFramePointer"
                .into()
        }
        (_, ModuleKind::Kernel | ModuleKind::KernelModule) => {
            "the kernel gave no user stack, as while a process starts or exits".into()
        }
        (Ending::NoUnwindInfo, ModuleKind::Elf) => {
            "it has no unwind tables there; give `prof collect` its debug file with --search-dir, collect with \
             --raw-stacks if that file comes only later, or build it with -fasynchronous-unwind-tables"
                .into()
        }
        (Ending::UnknownCode, _) | (_, ModuleKind::Unknown) => {
            "the caller lies in no known mapping, as on a coroutine's stack or after lost records".into()
        }
        _ => "its unwind rules are missing or wrong there, as in assembly without .cfi directives".into(),
    }
}
