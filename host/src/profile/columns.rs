//! The flat tables of a profile, and the rules that hold between them.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::{Meta, Node};

/// Stands for "no id" in a column.
pub const NONE: u32 = u32::MAX;

/// A span of [`Columns::text`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Text {
    pub start: u32,
    pub len: u32,
}

/// A name in a module. Inlined and out-of-line copies are one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Function {
    pub name: Text,
    /// The module's file name.
    pub module: Text,
    pub kind: u32,
}

impl Function {
    pub const USER: u32 = 0;
    pub const KERNEL: u32 = 1;
    /// Not code: the root of every stack, named after its process.
    pub const PROCESS: u32 = 2;
    /// Not code: stands for the missing callers of a stack.
    pub const TRUNCATED: u32 = 3;

    pub fn is_code(&self) -> bool {
        self.kind <= Self::KERNEL
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct SourceFile {
    pub path: Text,
    /// All zeros where the compiler recorded none.
    pub md5: [u8; 16],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Frame {
    pub function: u32,
    /// Or [`NONE`].
    pub file: u32,
    /// Or 0.
    pub line: u32,
}

/// An instruction, with the frames that it expands to.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Location {
    pub address: u64,
    /// The run of the outermost function's code around the address. Empty where it is unknown.
    pub code_start: u64,
    pub code_end: u64,
    /// An index into [`Meta::modules`], or [`NONE`] for what is not code.
    pub module: u32,
    pub named: u32,
}

/// A thread under one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Thread {
    pub name: Text,
    pub process_name: Text,
    pub pid: u32,
    pub tid: u32,
    /// Or [`NONE`].
    pub rank: u32,
    pub stream: u32,
}

/// One event of one thread.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Track {
    pub thread: u32,
    /// An index into [`Meta::events`].
    pub event: u32,
}

/// Lists the columns once, in the order of the file.
macro_rules! columns {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {
        /// Nodes and stacks form a tree, which [`Node`] helps to walk.
        #[derive(Clone, Copy)]
        pub struct Columns<'a> {
            $($(#[$doc])* pub $name: &'a [$type],)*
        }

        impl<'a> Columns<'a> {
            /// `None` if a section is missing, misaligned or of the wrong size.
            pub(super) fn cast(mut sections: impl Iterator<Item = &'a [u8]>) -> Option<Self> {
                Some(Columns { $($name: bytemuck::try_cast_slice(sections.next()?).ok()?,)* })
            }
        }
    };
}

columns! {
    /// UTF-8.
    text: u8,
    functions: Function,
    files: SourceFile,
    frames: Frame,
    locations: Location,
    /// Where each location's frames start, and where the last one's end.
    location_frames: u32,
    threads: Thread,
    tracks: Track,
    node_location: u32,
    /// Where each stack's branch starts, and where the last one's ends.
    stack_branch: u32,
    /// The parent of the branch's first node.
    stack_fork: Node,
    /// The first later stack that does not pass through the branch's first node.
    stack_end: u32,
    /// The sampled location.
    stack_leaf: u32,
    /// In units of [`Meta::tick_ns`].
    sample_time: u32,
    sample_track: u32,
    sample_cpu: u32,
    sample_stack: u32,
    /// Nanoseconds or occurrences, as the track's event has it. The sum of all fits a `u64`.
    sample_amount: u64,
}

impl<'a> Columns<'a> {
    pub fn str(&self, text: Text) -> &'a str {
        let bytes = self.text.get(text.start as usize..).and_then(|rest| rest.get(..text.len as usize));
        bytes.and_then(|bytes| str::from_utf8(bytes).ok()).unwrap_or_default()
    }

    /// A location's frames, outermost first. There is at least one, and all others are inlined.
    pub fn frames_of(&self, location: u32) -> Range<u32> {
        self.location_frames[location as usize]..self.location_frames[location as usize + 1]
    }

    pub fn function_of(&self, frame: u32) -> &'a Function {
        &self.functions[self.frames[frame as usize].function as usize]
    }

    /// An index into [`threads`](Self::threads).
    #[inline]
    pub fn thread_of(&self, sample: usize) -> u32 {
        self.tracks[self.sample_track[sample] as usize].thread
    }

    /// `None` for [`NONE`].
    pub fn file_path(&self, file: u32) -> Option<&'a str> {
        self.files.get(file as usize).map(|file| self.str(file.path))
    }

    pub(super) fn tables_are_sound(&self, meta: &Meta) -> bool {
        let below = |id: u32, count: usize| (id as usize) < count;
        let optional = |id: u32, count: usize| id == NONE || below(id, count);
        self.frames.iter().all(|it| below(it.function, self.functions.len()) && optional(it.file, self.files.len()))
            && self.locations.iter().all(|location| optional(location.module, meta.modules.len()))
            && self.location_frames.len() == self.locations.len() + 1
            && self.location_frames.is_sorted_by(|a, b| a < b)
            && all_below(self.location_frames, self.frames.len() + 1)
            && self.threads.iter().all(|thread| below(thread.stream, meta.run.streams.len()))
            && self.tracks.iter().all(|it| below(it.thread, self.threads.len()) && below(it.event, meta.events.len()))
            && !meta.events.is_empty()
            && meta.tick_ns > 0
    }

    pub(super) fn samples_are_sound(&self) -> bool {
        let samples = self.sample_amount.len();
        samples < NONE as usize
            && [self.sample_time, self.sample_track, self.sample_cpu, self.sample_stack].map(<[u32]>::len)
                == [samples; 4]
            && all_below(self.sample_track, self.tracks.len())
            && all_below(self.sample_stack, self.stack_count())
            && self.sample_amount.iter().map(|&amount| u128::from(amount)).sum::<u128>() <= MAX_TOTAL.into()
    }
}

/// The most that all samples may sum to. It leaves room to add the unsampled time.
pub const MAX_TOTAL: u64 = u64::MAX / 2;

pub(super) fn all_below(ids: &[u32], count: usize) -> bool {
    let count = u32::try_from(count).unwrap_or(NONE);
    ids.iter().fold(true, |ok, &id| ok & (id < count))
}
