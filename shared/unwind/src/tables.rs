//! One module's unwind information, and the rules compiled from it so far.

use std::ops::Range;
use std::sync::OnceLock;

use prof_elf::Bytes;
use prof_protocol::Arch;
use rustc_hash::FxHashMap;

use crate::dwarf::{Context, Dwarf};
use crate::image::Image;
use crate::rule::Rule;
use crate::{ehabi, patterns};

/// The cache starts afresh at either size. With 16-byte entries, its table stays within 1.1 MB.
const MAX_ADDRESSES: usize = 57_000;
const MAX_RULES: usize = 4096;
/// How far past the entry point the start-up code of a C library or a dynamic linker calls from.
const ENTRY_REACH: u64 = 128;
/// How soon after its call of the thread's function `clone` exits.
const EXIT_REACH: usize = 12;
/// How soon after its own system call `clone` exits.
const CLONE_REACH: usize = 64;

pub struct Tables {
    file: Bytes,
    image: OnceLock<Option<Image>>,
    dwarf: Dwarf,
    /// Indexes `rules`. Few rules serve many addresses.
    by_address: FxHashMap<(u64, Position), u32>,
    rules: Vec<Rule>,
    by_rule: FxHashMap<Rule, u32>,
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

impl Position {
    /// The address at which the frame goes on.
    pub fn resumes_at(self, address: u64) -> u64 {
        address.wrapping_add(u64::from(self != Position::Interrupted))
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

    /// The bounds of the function at a link-time address, as far as the tables give them.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let image = self.image()?;
        let described = self.dwarf.function(image, address).map(|function| function.addresses());
        described.or_else(|| Some(ehabi::entry(image, address)?.addresses))
    }

    fn image(&self) -> Option<&Image> {
        self.image.get_or_init(|| Image::parse(&self.file)).as_ref()
    }

    #[inline]
    pub(crate) fn rule(&mut self, context: &mut Context, address: u64, position: Position) -> &Rule {
        let index = match self.by_address.get(&(address, position)) {
            Some(&index) => index,
            None => self.compile_and_keep(context, address, position),
        };
        &self.rules[index as usize]
    }

    #[cold]
    fn compile_and_keep(&mut self, context: &mut Context, address: u64, position: Position) -> u32 {
        if self.by_address.len() >= MAX_ADDRESSES || self.rules.len() >= MAX_RULES {
            self.forget_rules();
        }
        let rule = self.compile(context, address, position).unwrap_or(Rule::Missing);
        let index = *self.by_rule.entry(rule).or_insert_with_key(|rule| {
            self.rules.push(rule.clone());
            self.rules.len() as u32 - 1
        });
        self.by_address.insert((address, position), index);
        index
    }

    fn forget_rules(&mut self) {
        self.by_address.clear();
        self.rules.clear();
        self.by_rule.clear();
    }

    fn compile(&self, context: &mut Context, address: u64, position: Position) -> Option<Rule> {
        let image = self.image()?;
        let function = self.dwarf.function(image, address);
        // Where a trampoline is described at all, the description may leave out most registers.
        if image.arch == Arch::Arm || function.as_ref().is_none_or(|function| function.is_signal_trampoline()) {
            let offsets =
                if position == Position::Interrupted { patterns::signal_return_offsets(image.arch) } else { &[0] };
            let starts = offsets.iter().map(|offset| position.resumes_at(address).wrapping_sub(*offset));
            let mut code = starts.filter_map(|start| Some(image.code_around(start)?.1));
            if let Some(step) = code.find_map(|code| patterns::signal_return(image.arch, code)) {
                return Some(Rule::Step(step));
            }
        }
        if let Some(function) = function {
            return Some(function.rule(context, address));
        }
        let (before, after) = image.code_around(position.resumes_at(address))?;
        let ends_thread = patterns::exits_thread(image.arch, after, EXIT_REACH)
            || patterns::is_goroutine_exit(image.arch, before, after);
        if position != Position::Interrupted && ends_thread {
            return Some(Rule::Outermost);
        }
        if let Some(rule) = ehabi::entry(image, address).and_then(|entry| entry.rule(image)) {
            return Some(rule);
        }
        Some(if address.wrapping_sub(image.entry & !1) < ENTRY_REACH { Rule::Outermost } else { Rule::FramePointer })
    }

    /// Whether a call returns to the instruction after `address`.
    pub(crate) fn is_call(&self, address: u64, position: Position) -> bool {
        let Some(image) = self.image() else { return false };
        let code = image.code_around(position.resumes_at(address));
        code.is_some_and(|(before, _)| {
            patterns::ends_with_call(image.arch, before, position == Position::CallingFromThumb)
        })
    }

    /// Whether `address` may be where a new thread comes back from `clone`.
    pub(crate) fn is_in_clone(&self, address: u64) -> bool {
        let Some(image) = self.image() else { return false };
        image.code_around(address).is_some_and(|(_, after)| patterns::exits_thread(image.arch, after, CLONE_REACH))
    }
}
