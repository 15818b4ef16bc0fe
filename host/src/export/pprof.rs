//! pprof's gzipped `Profile` message. The field numbers are those of its `profile.proto`.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prof_protocol::{Module, ModuleKind};
use prost::Message;

use crate::numbering::Numbering;
use crate::profile::{self, Columns, NONE};
use crate::query::Selection;
use crate::ui;

/// Messages that follow each other merge, so the samples are written in batches of this many.
const BATCH: usize = 4096;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(uint64, tag = "9")]
    time_nanos: u64,
    #[prost(uint64, tag = "10")]
    duration_nanos: u64,
    #[prost(message, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(uint64, tag = "12")]
    period: u64,
}

#[derive(Clone, Message)]
struct ValueType {
    #[prost(uint32, tag = "1")]
    name: u32,
    #[prost(uint32, tag = "2")]
    unit: u32,
}

#[derive(Message)]
struct Sample {
    #[prost(uint32, repeated, tag = "1")]
    location_id: Vec<u32>,
    #[prost(uint64, repeated, tag = "2")]
    value: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Clone, Message)]
struct Label {
    #[prost(uint32, tag = "1")]
    key: u32,
    #[prost(uint32, tag = "2")]
    text: u32,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint32, tag = "1")]
    id: u32,
    #[prost(uint64, tag = "3")]
    memory_limit: u64,
    #[prost(uint32, tag = "5")]
    filename: u32,
    #[prost(uint32, tag = "6")]
    build_id: u32,
    /// Keeps pprof from looking the target's paths up on the host.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint32, tag = "1")]
    id: u32,
    #[prost(uint32, tag = "2")]
    mapping_id: u32,
    #[prost(uint64, tag = "3")]
    address: u64,
    /// Innermost first.
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint32, tag = "1")]
    function_id: u32,
    #[prost(uint32, tag = "2")]
    line: u32,
}

#[derive(Message)]
struct Function {
    #[prost(uint32, tag = "1")]
    id: u32,
    #[prost(uint32, tag = "2")]
    name: u32,
    #[prost(uint32, tag = "4")]
    filename: u32,
}

struct Strings(Numbering<String>);

impl Strings {
    fn new() -> Self {
        let mut strings = Strings(Numbering::default());
        strings.index("");
        strings
    }

    fn index(&mut self, text: &str) -> u32 {
        self.0.number(Cow::into_owned(ui::printable_name(text)))
    }
}

pub(super) fn write(selection: &Selection, out: &mut dyn Write) -> io::Result<()> {
    let (profile, metric) = (selection.profile(), selection.query().metric);
    let mut gzip = GzEncoder::new(out, Compression::fast());
    let mut strings = Strings::new();
    let used = write_samples(selection, &mut strings, &mut gzip)?;
    let (location, function) = locations(selection, &used, &mut strings);

    let mut value_type = |name, unit| ValueType { name: strings.index(name), unit: strings.index(unit) };
    let measured = value_type(metric.name(profile), if metric.is_time(profile) { "nanoseconds" } else { "count" });
    let rest = Profile {
        sample_type: vec![value_type("samples", "count"), measured.clone()],
        sample: Vec::new(),
        mapping: mappings(profile, &mut strings),
        location,
        function,
        string_table: strings.0.into_values(),
        time_nanos: profile.run().started_ns().unwrap_or(0),
        duration_nanos: profile.run().elapsed_ns().unwrap_or(0),
        period_type: Some(measured),
        period: metric.interval(profile),
    };
    gzip.write_all(&rest.encode_to_vec())?;
    gzip.finish().map(drop)
}

/// One sample for each thread and stack. Returns which locations they use.
fn write_samples(selection: &Selection, strings: &mut Strings, out: &mut impl Write) -> io::Result<Vec<bool>> {
    let columns = selection.profile().columns();
    let interval = selection.query().metric.interval(selection.profile());
    let labels: Vec<_> = columns.threads.iter().map(|thread| labels(&columns, thread, strings)).collect();
    let mut samples = Vec::new();
    selection.for_each_sample(|sample, cost| {
        let thread = columns.thread_of(sample);
        samples.push(((columns.sample_stack[sample], thread), cost.amount));
    });
    samples.sort_unstable_by_key(|&(key, _)| key);

    let mut used = vec![false; columns.locations.len()];
    let mut batch = Profile::default();
    for same in samples.chunk_by(|a, b| a.0 == b.0) {
        let ((stack, thread), amount) = (same[0].0, same.iter().map(|(_, amount)| amount).sum());
        let locations = columns.nodes_of(stack).map(|node| columns.location_at(node));
        let location_id = locations.inspect(|&location| used[location as usize] = true).map(|it| it + 1).collect();
        let value = vec![super::weight(amount, interval), amount];
        batch.sample.push(Sample { location_id, value, label: labels[thread as usize].clone() });
        if batch.sample.len() == BATCH {
            out.write_all(&std::mem::take(&mut batch).encode_to_vec())?;
        }
    }
    out.write_all(&batch.encode_to_vec())?;
    Ok(used)
}

fn labels(columns: &Columns, thread: &profile::Thread, strings: &mut Strings) -> Vec<Label> {
    let (pid, tid) = (thread.pid.to_string(), thread.tid.to_string());
    let pairs = [
        ("process", columns.str(thread.process_name)),
        ("pid", &pid),
        ("thread", columns.str(thread.name)),
        ("tid", &tid),
    ];
    pairs.into_iter().map(|(key, text)| Label { key: strings.index(key), text: strings.index(text) }).collect()
}

fn locations(selection: &Selection, used: &[bool], strings: &mut Strings) -> (Vec<Location>, Vec<Function>) {
    let columns = selection.profile().columns();
    let mut functions = Numbering::default();
    let used = (0..).zip(columns.locations).filter(|(id, _)| used[*id as usize]);
    let locations = used.map(|(id, location): (u32, _)| {
        let frames = selection.frames_of(&columns, id).rev().map(|frame| &columns.frames[frame as usize]);
        let line = frames.map(|it| Line { function_id: functions.number((it.function, it.file)) + 1, line: it.line });
        let mapping_id = if location.module == NONE { 0 } else { location.module + 1 };
        Location { id: id + 1, mapping_id, address: location.address, line: line.collect() }
    });
    let locations = locations.collect();
    let functions = (1..).zip(functions.into_values()).map(|(id, (function, file))| Function {
        id,
        name: strings.index(columns.str(columns.functions[function as usize].name)),
        filename: strings.index(columns.file_path(file).unwrap_or_default()),
    });
    (locations, functions.collect())
}

fn mappings(profile: &profile::Profile, strings: &mut Strings) -> Vec<Mapping> {
    let mapping = |(id, info): (u32, &profile::ModuleInfo)| Mapping {
        id,
        memory_limit: u64::MAX,
        filename: strings.index(&info.module.path.lossy()),
        build_id: strings.index(&info.build_id().unwrap_or_default()),
        has_functions: true,
    };
    // pprof takes the first for the program.
    let is_library = |module: &Module| module.kind != ModuleKind::Elf || module.name().contains(".so");
    let mut modules: Vec<_> = (1..).zip(&profile.meta().modules).collect();
    modules.sort_by_key(|(_, info)| (is_library(&info.module), Reverse(info.self_weight)));
    modules.into_iter().map(mapping).collect()
}
