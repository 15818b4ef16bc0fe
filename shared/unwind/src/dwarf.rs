//! Rules from DWARF call frame information: `.eh_frame` and `.debug_frame`.

use std::ops::Range;
use std::sync::OnceLock;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, RegisterRule, UnwindExpression, UnwindOffset, UnwindSection, Vendor,
};
use prof_protocol::Arch;

use crate::image::{Image, Section};
use crate::registers::{Register, Roles};
use crate::rule::{Cfa, Restore, Rule, Step, StepKind};

type Reader<'a> = EndianSlice<'a, LittleEndian>;
type Fde<'a> = FrameDescriptionEntry<Reader<'a>>;
/// Scratch space, too large to set up for each rule.
pub(crate) type Context = gimli::UnwindContext<usize>;

/// What is built on first use.
#[derive(Default)]
pub(crate) struct Dwarf {
    /// Only where there is no table in `.eh_frame_hdr`.
    eh_frame_index: OnceLock<Index>,
    debug_frame: OnceLock<Option<(Section, Index)>>,
}

/// Each function's start with the offset of its description, sorted.
struct Index(Vec<(u64, usize)>);

/// The description of one function.
pub(crate) struct Function<'a> {
    fde: Fde<'a>,
    source: Source<'a>,
    arch: Arch,
}

enum Source<'a> {
    EhFrame(EhFrame<Reader<'a>>, BaseAddresses),
    DebugFrame(DebugFrame<Reader<'a>>),
}

impl Dwarf {
    pub fn function<'a>(&'a self, image: &'a Image, address: u64) -> Option<Function<'a>> {
        let (fde, source) = self.in_eh_frame(image, address).or_else(|| self.in_debug_frame(image, address))?;
        Some(Function { fde, source, arch: image.arch })
    }

    pub fn use_debug_frame(&mut self, section: Section, arch: Arch) {
        self.debug_frame = Some(indexed(section, arch)).into();
    }

    fn in_eh_frame<'a>(&self, image: &'a Image, address: u64) -> Option<(Fde<'a>, Source<'a>)> {
        let mut bases = BaseAddresses::default();
        let mut header = None;
        if let Some(addresses) = &image.eh_frame_hdr {
            bases = bases.set_eh_frame_hdr(addresses.start);
            let section = EhFrameHdr::new(image.bytes_of(addresses).unwrap_or_default(), LittleEndian);
            header = section.parse(&bases, image.arch.pointer_size()).ok();
        }
        let (start, bytes) = match (&header, &image.eh_frame) {
            (Some(header), _) => {
                let start = header.eh_frame_ptr().direct().ok()?;
                (start, image.bytes_from(start)?)
            }
            (None, addresses) => (addresses.as_ref()?.start, image.bytes_of(addresses.as_ref()?)?),
        };
        let bases = bases.set_eh_frame(start);
        let mut section = EhFrame::new(bytes, LittleEndian);
        section.set_address_size(image.arch.pointer_size());
        section.set_vendor(vendor(image.arch));
        let fde = match header.as_ref().and_then(|header| header.table()) {
            Some(table) => table.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset).ok(),
            None => self.eh_frame_index.get_or_init(|| Index::new(&section, &bases)).find(&section, &bases, address),
        };
        Some((fde?, Source::EhFrame(section, bases)))
    }

    fn in_debug_frame<'a>(&'a self, image: &Image, address: u64) -> Option<(Fde<'a>, Source<'a>)> {
        let indexed = self.debug_frame.get_or_init(|| image.debug_frame().map(|section| indexed(section, image.arch)));
        let (section, index) = indexed.as_ref()?;
        let section = debug_frame(section, image.arch);
        Some((index.find(&section, &BaseAddresses::default(), address)?, Source::DebugFrame(section)))
    }
}

fn vendor(arch: Arch) -> Vendor {
    if arch == Arch::Aarch64 { Vendor::AArch64 } else { Vendor::Default }
}

fn debug_frame(section: &Section, arch: Arch) -> DebugFrame<Reader<'_>> {
    let mut section = DebugFrame::new(section.bytes(), LittleEndian);
    section.set_address_size(arch.pointer_size());
    section.set_vendor(vendor(arch));
    section
}

fn indexed(section: Section, arch: Arch) -> (Section, Index) {
    let index = Index::new(&debug_frame(&section, arch), &BaseAddresses::default());
    (section, index)
}

impl Index {
    fn new<'a, S: UnwindSection<Reader<'a>>>(section: &S, bases: &BaseAddresses) -> Index {
        let mut starts = Vec::new();
        let mut entries = section.entries(bases);
        while let Ok(Some(entry)) = entries.next() {
            // The linker leaves the functions that it dropped at address 0.
            if let CieOrFde::Fde(partial) = entry
                && let Ok(fde) = partial.parse(S::cie_from_offset)
                && fde.initial_address() != 0
                && fde.len() != 0
            {
                starts.push((fde.initial_address(), fde.offset()));
            }
        }
        starts.sort_unstable();
        Index(starts)
    }

    fn find<'a, S>(&self, section: &S, bases: &BaseAddresses, address: u64) -> Option<Fde<'a>>
    where
        S: UnwindSection<Reader<'a>, Offset: UnwindOffset<usize>>,
    {
        let (_, offset) = self.0[self.0.partition_point(|&(start, _)| start <= address).checked_sub(1)?];
        section.fde_from_offset(bases, offset.into(), S::cie_from_offset).ok().filter(|fde| fde.contains(address))
    }
}

impl<'a> Function<'a> {
    pub fn addresses(&self) -> Range<u64> {
        self.fde.initial_address()..self.fde.end_address()
    }

    pub fn is_signal_trampoline(&self) -> bool {
        self.fde.is_signal_trampoline()
    }

    pub fn rule(&self, context: &mut Context, address: u64) -> Rule {
        match &self.source {
            Source::EhFrame(section, bases) => self.compile(section, bases, context, address),
            Source::DebugFrame(section) => self.compile(section, &BaseAddresses::default(), context, address),
        }
        .unwrap_or(Rule::Invalid)
    }

    fn compile(
        &self,
        section: &impl UnwindSection<Reader<'a>>,
        bases: &BaseAddresses,
        context: &mut Context,
        address: u64,
    ) -> Option<Rule> {
        let roles = Roles::of(self.arch);
        let tracked = |register: gimli::Register| Register::try_from(register.0).ok().filter(|&low| low <= roles.pc);
        let bytes = |expression: &UnwindExpression<usize>| Some(expression.get(section).ok()?.0.slice().into());
        let row = self.fde.unwind_info_for_address(section, bases, context, address).ok()?;
        let return_register = self.fde.cie().return_address_register();
        if row.register(return_register) == Some(RegisterRule::Undefined) {
            return Some(Rule::Outermost);
        }
        let mut cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Cfa::Offset(tracked(*register)?, (*offset).try_into().ok()?)
            }
            CfaRule::Expression(expression) => Cfa::Expression(bytes(expression)?),
        };
        let mut restores = Vec::new();
        for (register, rule) in row.registers() {
            let Some(register) = tracked(*register) else { continue };
            let restore = match rule {
                RegisterRule::SameValue => continue,
                RegisterRule::Offset(offset) => Restore::Saved((*offset).try_into().ok()?),
                RegisterRule::ValOffset(offset) => Restore::CfaPlus((*offset).try_into().ok()?),
                RegisterRule::Register(other) => tracked(*other).map_or(Restore::Lost, Restore::Copy),
                RegisterRule::Expression(expression) => Restore::SavedAtExpression(bytes(expression)?),
                RegisterRule::ValExpression(expression) => Restore::Expression(bytes(expression)?),
                _ => Restore::Lost,
            };
            restores.push((register, restore));
        }
        // The CFA of glibc's `longjmp` is the `jmp_buf`, which may lie anywhere. Its caller is that of `setjmp`.
        if let Some(&(_, Restore::Copy(holder))) = restores.iter().find(|(register, _)| *register == roles.sp)
            && let Cfa::Offset(buffer, 0) = cfa
            && buffer != roles.sp
        {
            cfa = Cfa::Offset(holder, 0);
            let in_buffer = restores.iter_mut().filter(|(_, restore)| matches!(restore, Restore::Saved(_)));
            in_buffer.for_each(|(_, restore)| *restore = Restore::Lost);
        }
        let kind = if self.is_signal_trampoline() { StepKind::Signal } else { StepKind::Described };
        Some(Rule::Step(Step { cfa, return_register: tracked(return_register)?, restores: restores.into(), kind }))
    }
}
