//! Conditions on samples, as `--filter` and `--time-filter` spell them.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use clap::ValueEnum;

use super::{Field, GroupId, Key, Value, name};
use crate::profile::{ANY_JIT_MAP, Columns, Run};

/// `KEY=VALUE` or `KEY!=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Filter {
    pub subject: Subject,
    pub negated: bool,
    pub value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// A key of code is tested on the sampled frame alone.
    Key(Key),
    /// A function anywhere in the stack.
    Stack,
    /// The same for the function that a report is about, which the user's filters on the stack are no alternative to.
    Focus,
}

impl Subject {
    pub fn is_stack(self) -> bool {
        matches!(self, Subject::Stack | Subject::Focus)
    }
}

impl FromStr for Filter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (subject, value) = text.split_once('=').ok_or("a filter is KEY=VALUE or KEY!=VALUE")?;
        let (subject, negated) = subject.strip_suffix('!').map_or((subject, false), |subject| (subject, true));
        let (subject, value) = (subject.trim(), value.trim());
        let subject = match Key::from_str(subject, true) {
            Ok(key) => Subject::Key(key),
            Err(_) if subject.eq_ignore_ascii_case("stack") => Subject::Stack,
            Err(_) => {
                let keys: Vec<_> = Key::value_variants().iter().map(|&key| Subject::Key(key).to_string()).collect();
                return Err(format!("there is no key `{subject}`; use {} or stack", keys.join(", ")));
            }
        };
        match subject {
            Subject::Key(Key::Cpu | Key::Rank) if value.parse::<u32>().is_err() => {
                Err(format!("{subject} takes a number"))
            }
            Subject::Key(Key::SourceLine) if file_and_line(value).is_none() => {
                Err(format!("{subject} takes FILE:LINE"))
            }
            _ => Ok(Filter { subject, negated, value: value.to_owned() }),
        }
    }
}

fn file_and_line(text: &str) -> Option<(&str, u32)> {
    let (file, line) = text.rsplit_once(':')?;
    Some((file, line.parse().ok()?))
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Subject::Key(key) => key.to_possible_value().map_or(Ok(()), |key| f.write_str(key.get_name())),
            Subject::Stack | Subject::Focus => f.write_str("stack"),
        }
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}={}", self.subject, if self.negated { "!" } else { "" }, self.value)
    }
}

impl Filter {
    /// Whether the value describes `group`, negation aside.
    pub(super) fn names(&self, columns: &Columns, run: &Run, group: GroupId) -> bool {
        let wanted = self.value.as_str();
        let value = |field: Field| field.value(columns, run, group);
        let equals = |field, wanted: &str| match value(field) {
            Value::Text(text) => text == wanted,
            Value::Number(number) => wanted.parse() == Ok(number),
            Value::Unknown => false,
        };
        let is = |field| equals(field, wanted);
        let is_id = |field| match wanted.split_once('@') {
            Some((id, host)) => equals(field, id) && equals(Field::Host, host),
            None => is(field),
        };
        let is_file = |file| matches!(value(Field::File), Value::Text(path) if Path::new(path).ends_with(file));
        match self.subject {
            Subject::Stack | Subject::Focus | Subject::Key(Key::Function) => {
                matches!(value(Field::Function), Value::Text(function) if name::matches(function, wanted))
            }
            Subject::Key(Key::Module) => {
                let wanted = wanted.rsplit('/').next().unwrap_or(wanted);
                matches!(value(Field::Module), Value::Text(module) if module == wanted || wanted == ANY_JIT_MAP && name::is_jit_map(module))
            }
            Subject::Key(Key::SourceFile) => is_file(wanted),
            Subject::Key(Key::SourceLine) => file_and_line(wanted)
                .is_some_and(|(file, line)| value(Field::Line) == Value::Number(line) && is_file(file)),
            Subject::Key(Key::Process) => is(Field::Process) || is_id(Field::Pid),
            Subject::Key(Key::ProcessName) => is(Field::Process),
            Subject::Key(Key::Thread) => is(Field::Thread) || is_id(Field::Tid),
            Subject::Key(Key::ThreadName) => is(Field::Thread),
            Subject::Key(Key::Cpu) => is(Field::Cpu),
            Subject::Key(Key::Rank) => is(Field::Rank),
            Subject::Key(Key::Host) => is(Field::Host),
        }
    }
}

/// Whether something passes `filters`, given which of them name it.
pub(super) fn passes(filters: &[&Filter], names: impl Fn(usize) -> bool) -> bool {
    filters.iter().enumerate().all(|(index, filter)| {
        let alternative = |other: &Filter| other.subject == filter.subject && !other.negated;
        match filter.negated {
            true => !names(index),
            false => filters.iter().enumerate().any(|(index, other)| alternative(other) && names(index)),
        }
    })
}

/// `FROM:TO` in seconds since the collection started. Either may be left out. `TO` is not included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimeRange {
    pub from_ns: u64,
    pub to_ns: u64,
}

impl FromStr for TimeRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form = "a time filter is FROM:TO in seconds, such as 1.5:3, 2: or :10";
        let bound = |text: &str, open: u64| match text.trim().trim_end_matches('s') {
            "" => Ok(open),
            text => text.parse::<f64>().ok().filter(|it| *it >= 0.0).map(|it| (it * 1e9).round() as u64).ok_or(form),
        };
        let (from, to) = text.split_once(':').ok_or(form)?;
        let (from_ns, to_ns) = (bound(from, 0)?, bound(to, u64::MAX)?);
        if from_ns >= to_ns {
            return Err("FROM must be less than TO".to_owned());
        }
        Ok(TimeRange { from_ns, to_ns })
    }
}
