//! The names of one module's addresses.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::ModuleStatus;
use crate::numbering::Numbering;

/// The longest real names, from C++ templates, have some ten thousand bytes.
pub(super) const MAX_NAME_BYTES: usize = 64 << 10;

/// A name from a file or a target, as text. One over the limit ends in `…`.
pub fn bounded_name(name: &[u8]) -> Cow<'_, str> {
    match name.split_at_checked(MAX_NAME_BYTES) {
        Some((start, [_, ..])) => String::from_utf8_lossy(start) + "…",
        _ => String::from_utf8_lossy(name),
    }
}

pub fn starts_with_any(name: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}

#[derive(Clone, Debug)]
pub struct ModuleNames {
    /// One for each address that was asked about, in the same order.
    pub places: Vec<Place>,
    /// Distinct and demangled. Code without a name is `module+0xSTART`.
    pub functions: Vec<String>,
    pub files: Vec<SourceFile>,
    pub status: ModuleStatus,
}

/// What is known about one address.
#[derive(Clone, Debug)]
pub struct Place {
    /// Outermost first, and never empty. All but the first are inlined.
    pub frames: Vec<Frame>,
    /// The unbroken run of the outermost function's code around the address. A function with a cold part
    /// or clones has several.
    pub range: Option<Range<u64>>,
    /// False where the outermost function is only `module+0xSTART`.
    pub named: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// An index into [`ModuleNames::functions`].
    pub function: u32,
    /// An index into [`ModuleNames::files`].
    pub file: Option<u32>,
    /// In the innermost frame the line of the address, in the others the line of the inlined call.
    pub line: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceFile {
    /// As the compiler saw it.
    pub path: String,
    /// Of the text that was compiled, where the compiler recorded it.
    pub md5: Option<[u8; 16]>,
}

impl SourceFile {
    fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// What was found out about one address, with names as the files spell them.
#[derive(Clone, Default)]
pub(super) struct Description {
    /// The outermost function.
    pub function: Option<Arc<str>>,
    pub range: Option<Range<u64>>,
    /// The place in the outermost function.
    pub source: Source,
    /// Outermost first, each with the place in it.
    pub inlined: Vec<(Arc<str>, Source)>,
}

#[derive(Clone, Default)]
pub(super) struct Source {
    pub file: Option<Arc<SourceFile>>,
    pub line: Option<u32>,
    /// The file that defines the function. It becomes part of the name.
    pub home: Option<Arc<SourceFile>>,
}

impl Description {
    /// Forgets the homes that are not needed to tell a function from its namesakes.
    pub fn keep_homes(&mut self, is_needed: impl Fn(&str, &str) -> bool) {
        let inlined = self.inlined.iter_mut().map(|(name, source)| (Some(&*name), source));
        for (name, source) in inlined.chain([(self.function.as_ref(), &mut self.source)]) {
            source.home.take_if(|home| !name.is_some_and(|name| is_needed(name, &home.path)));
        }
    }

    pub fn of_function(name: &[u8], range: Range<u64>) -> Self {
        let function = Some(bounded_name(name).into());
        Description { function, range: Some(range), ..Description::default() }
    }
}

/// Clang before 17 numbers the bodies of OpenMP regions anew in each file, and names them after nothing.
/// So their names get the file, or else the address, as in `.omp_outlined. [solve.c]`.
fn tell_bodies_apart(descriptions: &mut [Description]) {
    let is_body = |name: &Arc<str>| name.starts_with(".omp_");
    let start = |it: &Description| it.range.as_ref().map_or(0, |range| range.start);
    let bodies = descriptions.iter().filter(|it| it.function.as_ref().is_some_and(is_body));
    let files: FxHashMap<_, _> = bodies.filter_map(|it| Some((start(it), it.source.file.clone()?))).collect();
    for description in descriptions {
        let start = start(description);
        description.keep_homes(|name, _| !name.starts_with(".omp_"));
        let names = description.function.iter_mut().chain(description.inlined.iter_mut().map(|(name, _)| name));
        for name in names.filter(|name| is_body(name)) {
            *name = match files.get(&start).map(|file| file.name()) {
                Some(file) => format!("{name} [{file}]").into(),
                None => format!("{name} [{start:#x}]").into(),
            };
        }
    }
}

impl ModuleNames {
    /// `readable` turns a name from a file into the one that is shown.
    pub(super) fn new(
        module: &str,
        addresses: &[u64],
        mut descriptions: Vec<Description>,
        readable: impl Fn(&str) -> String + Sync,
        status: ModuleStatus,
    ) -> Self {
        tell_bodies_apart(&mut descriptions);
        let (mut spellings, mut files) = (Numbering::default(), Numbering::default());
        let place = |(address, description): (&u64, Description)| {
            let Description { function, range, source, inlined } = description;
            let outermost = function.ok_or(range.as_ref().map_or(*address, |range| range.start));
            let named = outermost.is_ok();
            let frames = [(outermost, source)].into_iter().chain(inlined.into_iter().map(|(name, at)| (Ok(name), at)));
            let frames = frames.map(|(spelling, source)| Frame {
                function: spellings.number(spelling.map(|name| (name, source.home))),
                file: source.file.map(|file| files.number(file)),
                line: source.line,
            });
            Place { frames: frames.collect(), range, named }
        };
        let mut places: Vec<Place> = addresses.iter().zip(descriptions).map(place).collect();

        // Clones and constructor variants have several spellings, and are one function.
        let names = spellings.into_values().into_par_iter().with_min_len(64).map(|spelling| match spelling {
            Ok((name, None)) => readable(&name),
            Ok((name, Some(home))) => format!("{} [{:.255}]", readable(&name), home.name()),
            Err(start) => format!("{module:.255}+{start:#x}"),
        });
        let mut functions = Numbering::default();
        let numbers: Vec<u32> = names.collect::<Vec<_>>().into_iter().map(|name| functions.number(name)).collect();
        for frame in places.iter_mut().flat_map(|place| &mut place.frames) {
            frame.function = numbers[frame.function as usize];
        }
        let files = files.into_values().into_iter().map(Arc::unwrap_or_clone).collect();
        ModuleNames { places, functions: functions.into_values(), files, status }
    }
}
