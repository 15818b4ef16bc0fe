//! One module's unwind information, and the rules compiled from it so far.

use std::ops::Range;
use std::sync::OnceLock;

use prof_elf::Bytes;
use prof_protocol::Arch;
use rustc_hash::FxHashMap;

use crate::dwarf::{Context, Dwarf};
use crate::image::{Image, Section};
use crate::infer::Inference;
use crate::rule::{Rule, Step};
use crate::{ehabi, patterns};

/// The cache starts afresh at either size. With 24-byte entries, its table stays within 1.7 MB.
const MAX_ADDRESSES: usize = 57_000;
const MAX_RULES: usize = 4096;
/// How soon after its call of the thread's function `clone` exits.
const EXIT_REACH: usize = 12;
/// How soon after its own system call `clone` exits.
const CLONE_REACH: usize = 64;
/// Code that switches stacks is shorter than this.
const SWITCH_REACH: u64 = 256;

pub struct Tables {
    file: Bytes,
    image: OnceLock<Option<Image>>,
    dwarf: Dwarf,
    /// Indexes `rules`. Few rules serve many addresses.
    by_address: FxHashMap<Query, u32>,
    rules: Vec<Rule>,
    by_rule: FxHashMap<Rule, u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Query {
    pub address: u64,
    pub position: Position,
    pub basis: Basis,
}

/// How a frame came to be at its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Position {
    /// The instruction at the address is next.
    Interrupted,
    /// The address is the last byte of a call.
    Calling,
    CallingFromThumb,
}

/// What a rule may rest on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Basis {
    Anything,
    /// The description of the address led nowhere.
    CodeAlone,
    /// The frame pointer is not known.
    StackPointer,
}

impl Position {
    pub fn is_calling(self) -> bool {
        matches!(self, Position::Calling | Position::CallingFromThumb)
    }

    /// The address at which the frame goes on.
    pub fn resumes_at(self, address: u64) -> u64 {
        address.wrapping_add(self.is_calling().into())
    }
}

impl Tables {
    /// Reads nothing until it is asked. A file that is no ELF file has no rules.
    pub fn new(elf: Bytes) -> Tables {
        Tables {
            file: elf,
            image: OnceLock::new(),
            dwarf: Dwarf::default(),
            by_address: FxHashMap::default(),
            rules: Vec::new(),
            by_rule: FxHashMap::default(),
        }
    }

    /// Takes the `.debug_frame` that was stripped from the module.
    pub fn use_debug_frame(&mut self, debug_frame: Bytes) {
        if let Some(arch) = self.image().map(|image| image.arch) {
            self.dwarf.use_debug_frame(Section::whole(debug_frame), arch);
            self.forget_rules();
        }
    }

    /// The bounds of the function at a link-time address, as far as the tables give them.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let image = self.image()?;
        let described = self.dwarf.function(image, address).map(|function| function.addresses());
        described.or_else(|| Some(ehabi::entry(image, address)?.addresses))
    }

    pub(crate) fn image(&self) -> Option<&Image> {
        self.image.get_or_init(|| Image::parse(&self.file)).as_ref()
    }

    #[inline]
    pub(crate) fn rule(&mut self, context: &mut Context, query: Query) -> &Rule {
        let index = match self.by_address.get(&query) {
            Some(&index) => index,
            None => self.compile_and_keep(context, query),
        };
        &self.rules[index as usize]
    }

    #[cold]
    fn compile_and_keep(&mut self, context: &mut Context, query: Query) -> u32 {
        if self.by_address.len() >= MAX_ADDRESSES || self.rules.len() >= MAX_RULES {
            self.forget_rules();
        }
        let rule = self.compile(context, query).unwrap_or(Rule::Missing);
        let index = *self.by_rule.entry(rule).or_insert_with_key(|rule| {
            self.rules.push(rule.clone());
            self.rules.len() as u32 - 1
        });
        self.by_address.insert(query, index);
        index
    }

    fn forget_rules(&mut self) {
        self.by_address.clear();
        self.rules.clear();
        self.by_rule.clear();
    }

    fn compile(&self, context: &mut Context, Query { address, position, basis }: Query) -> Option<Rule> {
        let image = self.image()?;
        let function = self.dwarf.function(image, address).filter(|_| basis != Basis::CodeAlone);
        // Where a trampoline is described at all, the description may leave out most registers.
        if function.as_ref().is_none_or(|function| image.arch == Arch::Arm || function.is_signal_trampoline())
            && let Some(step) = signal_trampoline(image, address, position)
        {
            return Some(Rule::Step(step));
        }
        if position.is_calling()
            && !self.is_call(address, position)
            && self.starts_function(position.resumes_at(address))
        {
            return Some(Rule::Planted);
        }
        let Some(function) = function else { return undescribed(image, address, position) };
        let rule = function.rule(context, address);
        // Go describes its stack switches as if they were not there.
        if image.is_go
            && address.wrapping_sub(function.addresses().start) < SWITCH_REACH
            && matches!(&rule, Rule::Step(step) if step.is_from_sp(image.arch))
            && Inference::new(image, address, position)?.has_switched_stack(function.addresses().start)
        {
            return Some(Rule::SwitchedStack);
        }
        let needs_frame_pointer = matches!(&rule, Rule::Step(step) if !step.is_from_sp(image.arch));
        let by_prologue =
            || Inference::new(image, address, position)?.since(function.addresses().start).map(Rule::Step);
        (basis == Basis::StackPointer && needs_frame_pointer).then(by_prologue).flatten().or(Some(rule))
    }

    fn starts_function(&self, address: u64) -> bool {
        let function = self.image().and_then(|image| self.dwarf.function(image, address));
        function.is_some_and(|function| function.addresses().start == address && !function.is_signal_trampoline())
    }

    /// Whether a call returns to the instruction after `address`.
    pub(crate) fn is_call(&self, address: u64, position: Position) -> bool {
        let Some(image) = self.image() else { return false };
        let code = image.code_around(position.resumes_at(address));
        code.is_some_and(|(before, _)| {
            patterns::ends_with_call(image.arch, before, position == Position::CallingFromThumb)
        })
    }

    /// Whether the code is where a process or a thread starts, though its description does not say so.
    pub(crate) fn is_entry(&self, address: u64, position: Position) -> bool {
        let Some(image) = self.image() else { return false };
        let is_program_entry =
            || self.dwarf.function(image, address).is_some_and(|function| function.addresses().start == image.entry);
        position.is_calling() && ends_thread(image, position.resumes_at(address)) || is_program_entry()
    }

    pub(crate) fn is_python_evaluator(&self, address: u64) -> bool {
        self.image().and_then(|image| image.python_evaluator.as_ref()).is_some_and(|code| code.contains(&address))
    }

    /// Whether `address` may be where a new thread comes back from `clone`.
    pub(crate) fn is_in_clone(&self, address: u64) -> bool {
        let Some(image) = self.image() else { return false };
        image.code_around(address).is_some_and(|(_, after)| patterns::exits_thread(image.arch, after, CLONE_REACH))
    }
}

fn signal_trampoline(image: &Image, address: u64, position: Position) -> Option<Step> {
    let offsets = if position.is_calling() { &[0] } else { patterns::signal_return_offsets(image.arch) };
    let starts = offsets.iter().map(|offset| position.resumes_at(address).wrapping_sub(*offset));
    starts.filter_map(|start| image.code_around(start)).find_map(|(_, code)| patterns::signal_return(image.arch, code))
}

/// The rule for code without DWARF, from the most trustworthy source that has one.
pub(crate) fn undescribed(image: &Image, address: u64, position: Position) -> Option<Rule> {
    let from_ehabi = || ehabi::entry(image, address)?.rule(image);
    if position.is_calling() {
        if ends_thread(image, position.resumes_at(address)) {
            return Some(Rule::Outermost);
        }
        if let Some(step) = from_ehabi() {
            return Some(Rule::Step(step));
        }
    }
    let inference = Inference::new(image, address, position)?;
    let outlook = inference.look_ahead();
    if outlook.by_return.is_none() && inference.is_start_up_code() {
        return Some(Rule::Outermost);
    }
    // A frame record holds even where a callee leaves the stack pointer changed, or unknown.
    if position.is_calling()
        && outlook.by_return.as_ref().is_some_and(|step| step.has_frame_record(image.arch))
        && let Some(step) =
            inference.look_back().filter(|step| step.has_frame_record(image.arch) && !step.is_from_sp(image.arch))
    {
        return Some(Rule::Step(step));
    }
    // V8's builtins leave so, after callees that pop their arguments.
    if outlook.by_return.is_none() && outlook.unlinks_frame_record && matches!(image.arch, Arch::X86_64 | Arch::X86) {
        return Some(Rule::FramePointer);
    }
    // An indirect jump that follows an epilogue is no `switch`.
    let after_epilogue = outlook.by_indirect_jump.clone().filter(|step| step.restores_for_caller(image.arch));
    let step = outlook.by_return.or(after_epilogue).or_else(|| inference.look_back());
    let step = step.or(outlook.by_indirect_jump).or_else(from_ehabi);
    // A function that leaves the frame pointer alone would seem to be called by its caller's caller.
    let has_frame_record = outlook.uses_frame_pointer || image.arch == Arch::Aarch64 && position.is_calling();
    step.map(Rule::Step).or(has_frame_record.then_some(Rule::FramePointer))
}

/// Whether the thread ends when a call returns to `address`.
fn ends_thread(image: &Image, address: u64) -> bool {
    image.code_around(address).is_some_and(|(before, after)| {
        patterns::exits_thread(image.arch, after, EXIT_REACH) || patterns::is_goroutine_exit(image.arch, before, after)
    })
}
