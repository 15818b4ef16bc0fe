//! What the page calls a function or a group.

use std::borrow::Cow;

use serde::Serialize;

use crate::profile::{Function, Profile};
use crate::query::{Field, Filter, GroupId, Key, Subject, UNSAMPLED, Value, name};
use crate::ui;

/// A C++ name can run to many kilobytes. The page asks for a whole one when it is selected.
pub const NAME_CELLS: usize = 140;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    User,
    Kernel,
    /// A process, a thread, a file, or anything else that is no function.
    Group,
    /// Stands for what is not known.
    Missing,
}

#[derive(Debug, Serialize)]
pub struct Label {
    pub name: String,
    /// A function's module, or a process's or thread's id.
    pub detail: String,
    pub kind: Kind,
    /// An index into the profile's functions.
    pub function: Option<u32>,
    /// The filter that keeps just this group.
    pub filter: Option<String>,
}

impl Label {
    pub fn plain(name: &str, kind: Kind) -> Label {
        Label { name: name.to_owned(), detail: String::new(), kind, function: None, filter: None }
    }

    pub fn unsampled() -> Label {
        Label::plain(UNSAMPLED, Kind::Missing)
    }

    /// `function` must be in range.
    pub fn of_function(profile: &Profile, function: u32, cells: usize) -> Label {
        let columns = profile.columns();
        let Function { name, module, kind } = columns.functions[function as usize];
        let kind = match kind {
            Function::USER => Kind::User,
            Function::KERNEL => Kind::Kernel,
            Function::PROCESS => Kind::Group,
            _ => Kind::Missing,
        };
        Label {
            name: ui::printable_name(&name::shorten(columns.str(name), cells)).into_owned(),
            detail: ui::printable_name(columns.str(module)).into_owned(),
            kind,
            function: Some(function),
            filter: None,
        }
    }

    pub fn of_group(profile: &Profile, key: Key, group: GroupId) -> Label {
        if let Some(function) = function_of(profile, key, group) {
            return Label::of_function(profile, function, NAME_CELLS);
        }
        let [first, second] = texts(profile, key, group);
        let Some(first) = first else { return Label::plain("[unknown]", Kind::Missing) };
        if first == UNSAMPLED {
            return Label::unsampled();
        }
        let (name, detail, value) = match (key, second) {
            (Key::SourceLine, Some(line)) => (format!("{first}:{line}"), None, Some(format!("{first}:{line}"))),
            (Key::SourceLine, None) => (first.into(), None, None),
            (Key::Cpu, _) => (format!("CPU {first}"), None, Some(first.into())),
            (Key::Rank, _) => (format!("rank {first}"), text(profile, Field::Host, group), Some(first.into())),
            (_, Some(id)) => {
                let rank = text(profile, Field::Rank, group).map(|rank| format!("rank {rank} · {id}").into());
                // An id is unique on one host only.
                let host = text(profile, Field::Host, group).filter(|_| profile.run().streams.len() > 1);
                let value = host.map_or(id.to_string(), |host| format!("{id}@{host}"));
                (first.into(), rank.or(Some(id)), Some(value))
            }
            (_, None) => (first.to_string(), None, Some(first.into())),
        };
        Label {
            detail: ui::printable_name(&detail.unwrap_or_default()).into_owned(),
            filter: value.map(|value| Filter { subject: Subject::Key(key), negated: false, value }.to_string()),
            ..Label::plain(&ui::printable_name(&name), Kind::Group)
        }
    }
}

pub fn function_of(profile: &Profile, key: Key, group: GroupId) -> Option<u32> {
    group.function(&profile.columns()).filter(|_| key == Key::Function)
}

/// The values of a key's one or two fields.
pub fn texts(profile: &Profile, key: Key, group: GroupId) -> [Option<Cow<'_, str>>; 2] {
    let fields = Key::fields(&[key]);
    [0, 1].map(|index| text(profile, *fields.get(index)?, group))
}

fn text(profile: &Profile, field: Field, group: GroupId) -> Option<Cow<'_, str>> {
    match field.value(&profile.columns(), profile.run(), group) {
        Value::Text(text) => Some(text.into()),
        Value::Number(number) => Some(number.to_string().into()),
        Value::Unknown => None,
    }
}
