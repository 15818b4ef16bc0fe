//! What samples can be grouped by, and the fields that describe a group.

use clap::ValueEnum;
use serde::Serialize;

use super::{GroupId, UNSAMPLED};
use crate::profile::{Columns, NONE, Run};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum Key {
    #[value(alias = "symbol", alias = "sym", alias = "source-function")]
    Function,
    #[value(alias = "dso")]
    Module,
    #[value(alias = "file", alias = "source-file-path")]
    SourceFile,
    #[value(alias = "line")]
    SourceLine,
    #[value(alias = "pid", alias = "process-id")]
    Process,
    ProcessName,
    #[value(alias = "tid", alias = "thread-id")]
    Thread,
    ThreadName,
    #[value(alias = "cpuid")]
    Cpu,
    Rank,
    Host,
}

impl Key {
    fn own_fields(self) -> &'static [Field] {
        match self {
            Key::Function => &[Field::Function, Field::Module],
            Key::Module => &[Field::Module],
            Key::SourceFile => &[Field::File],
            Key::SourceLine => &[Field::File, Field::Line],
            Key::Process => &[Field::Process, Field::Pid],
            Key::ProcessName => &[Field::Process],
            Key::Thread => &[Field::Thread, Field::Tid],
            Key::ThreadName => &[Field::Thread],
            Key::Cpu => &[Field::Cpu],
            Key::Rank => &[Field::Rank],
            Key::Host => &[Field::Host],
        }
    }

    /// The fields of a group by `keys`, each once.
    pub fn fields(keys: &[Key]) -> Vec<Field> {
        let mut fields = Vec::new();
        for &field in keys.iter().flat_map(|key| key.own_fields()) {
            if !fields.contains(&field) {
                fields.push(field);
            }
        }
        fields
    }

    /// Whether the key is a property of a frame, and not of a whole sample.
    pub fn is_code(self) -> bool {
        matches!(self, Key::Function | Key::Module | Key::SourceFile | Key::SourceLine)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    Function,
    Module,
    File,
    Line,
    Process,
    Pid,
    Thread,
    Tid,
    Cpu,
    Rank,
    Host,
}

/// In JSON a string, a number or `null`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub enum Value<'a> {
    Text(&'a str),
    Number(u32),
    Unknown,
}

impl Field {
    /// As CSV and JSON spell it.
    pub fn name(self) -> &'static str {
        match self {
            Field::Function => "function",
            Field::Module => "module",
            Field::File => "file",
            Field::Line => "line",
            Field::Process => "process",
            Field::Pid => "pid",
            Field::Thread => "thread",
            Field::Tid => "tid",
            Field::Cpu => "cpu",
            Field::Rank => "rank",
            Field::Host => "host",
        }
    }

    /// The field's value in a group that was made with a key that has this field.
    pub fn value<'a>(self, columns: &Columns<'a>, run: &'a Run, group: GroupId) -> Value<'a> {
        let text = |text| Value::Text(columns.str(text));
        let value = match group {
            GroupId::Unsampled { stream } => match self {
                Field::Rank => run.streams[stream as usize].rank().map(Value::Number),
                Field::Host => run.streams[stream as usize].host().map(Value::Text),
                Field::Line | Field::Pid | Field::Tid | Field::Cpu => None,
                _ => Some(Value::Text(UNSAMPLED)),
            },
            GroupId::Sampled { frame, thread, cpu } => {
                let frame = columns.frames.get(frame as usize);
                let function = frame.map(|frame| &columns.functions[frame.function as usize]);
                let thread = columns.threads.get(thread as usize);
                let stream = thread.map(|thread| &run.streams[thread.stream as usize]);
                match self {
                    Field::Function => function.map(|function| text(function.name)),
                    Field::Module => function.map(|function| text(function.module)),
                    Field::File => frame.and_then(|frame| columns.file_path(frame.file)).map(Value::Text),
                    Field::Line => frame.filter(|frame| frame.line != 0).map(|frame| Value::Number(frame.line)),
                    Field::Process => thread.map(|thread| text(thread.process_name)),
                    Field::Pid => thread.map(|thread| Value::Number(thread.pid)),
                    Field::Thread => thread.map(|thread| text(thread.name)),
                    Field::Tid => thread.map(|thread| Value::Number(thread.tid)),
                    Field::Cpu => (cpu != NONE).then_some(Value::Number(cpu)),
                    Field::Rank => thread.and_then(|thread| run.rank_of(thread)).map(Value::Number),
                    Field::Host => stream.and_then(|stream| stream.host()).map(Value::Text),
                }
            }
        };
        value.unwrap_or(Value::Unknown)
    }
}
