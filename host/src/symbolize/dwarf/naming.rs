//! The name of a function's entry, which often stands in another entry, unit or file.

use std::sync::Arc;

use gimli::{AttributeValue, DwAt, UnitOffset};
use rustc_hash::FxHashMap;

use super::units::Units;
use super::{Reader, UnitRef};
use crate::symbolize::bounded_name;
use crate::symbolize::demangle::{demangle, without_clone_suffix};
use crate::symbolize::functions::Functions;

/// Real entries refer on two or three times; damaged ones may go in circles.
const MAX_REFERENCES: usize = 16;
const MAX_SCOPES: usize = 64;

#[derive(Clone, Copy)]
struct Die<'u, 'd> {
    unit: UnitRef<'u, 'd>,
    offset: UnitOffset,
}

impl Die<'_, '_> {
    fn key(&self) -> (usize, UnitOffset) {
        (std::ptr::from_ref(self.unit.unit).addr(), self.offset)
    }
}

/// Names entries of one unit.
pub struct Namer<'u, 'd> {
    unit: UnitRef<'u, 'd>,
    /// The units of the main file, then those of its dwz file.
    files: &'u [Units<'d>],
    functions: &'u Functions<'u>,
    copies: FxHashMap<UnitOffset, u64>,
    names: FxHashMap<(usize, UnitOffset), Option<Arc<str>>>,
    children: FxHashMap<(usize, UnitOffset), Vec<UnitOffset>>,
    homes: FxHashMap<UnitOffset, Option<u64>>,
    lambdas: FxHashMap<(usize, UnitOffset), Vec<UnitOffset>>,
}

impl<'u, 'd> Namer<'u, 'd> {
    pub fn new(
        unit: UnitRef<'u, 'd>,
        files: &'u [Units<'d>],
        functions: &'u Functions<'u>,
        copies: FxHashMap<UnitOffset, u64>,
    ) -> Self {
        let (names, children, homes, lambdas) = Default::default();
        Namer { unit, files, functions, copies, names, children, homes, lambdas }
    }

    /// The number of the file that defines a function, if this unit tells.
    pub fn home(&mut self, offset: UnitOffset) -> Option<u64> {
        let unit = self.unit;
        let referred = |entry: &gimli::DebuggingInformationEntry<Reader<'d>>| match entry
            .attr_value(gimli::DW_AT_abstract_origin)
            .or_else(|| entry.attr_value(gimli::DW_AT_specification))?
        {
            AttributeValue::UnitRef(next) => unit.entry(next).ok(),
            _ => None,
        };
        *self.homes.entry(offset).or_insert_with(|| {
            let mut entries = std::iter::successors(unit.entry(offset).ok(), referred).take(MAX_REFERENCES);
            entries.find_map(|entry| entry.attr(gimli::DW_AT_decl_file)?.udata_value())
        })
    }

    /// Mangled where the compiler recorded it so.
    pub fn name(&mut self, offset: UnitOffset) -> Option<Arc<str>> {
        let die = Die { unit: self.unit, offset };
        let origin = self.follow(die, gimli::DW_AT_abstract_origin).unwrap_or(die);
        if let Some(known) = self.names.get(&origin.key()) {
            return known.clone();
        }
        let name = self.read_name(origin, MAX_REFERENCES).map(|name| bounded_name(name.as_bytes()).into());
        self.names.insert(origin.key(), name.clone());
        name
    }

    fn read_name(&mut self, origin: Die<'u, 'd>, mut budget: usize) -> Option<String> {
        let (mut die, mut linkage_name, mut name) = (origin, None, None);
        while budget > 0 && linkage_name.is_none() {
            budget -= 1;
            linkage_name = text(die, gimli::DW_AT_linkage_name).or_else(|| text(die, gimli::DW_AT_MIPS_linkage_name));
            name = name.or_else(|| text(die, gimli::DW_AT_name));
            let referred = [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification];
            let Some(next) = referred.into_iter().find_map(|attribute| self.follow(die, attribute)) else { break };
            die = next;
        }
        let recorded = linkage_name.or(name)?;
        let is_mangled = recorded.starts_with(b"_Z") || recorded.starts_with(b"_R");
        // An inlined function and its copy are one row only if both go by the copy's symbol.
        let copy =
            self.copies.get(&origin.offset).filter(|_| !is_mangled && std::ptr::eq(origin.unit.unit, self.unit.unit));
        let stem = recorded.split(|&byte| byte == b'<').next().unwrap_or_default();
        let copy = copy.filter(|&&start| stem.starts_with(b"operator") || self.functions.is_called(start, stem));
        let symbol = copy.and_then(|&start| self.functions.name_of(start));
        if let Some(symbol) = symbol.filter(|symbol| !self.functions.namesakes.needs_host(symbol)) {
            return Some(String::from_utf8_lossy(symbol).into_owned());
        }
        // glibc calls its own functions through aliases with this prefix.
        let plain = String::from_utf8_lossy(recorded.trim_prefix(b"__GI_")).into_owned();
        Some(if linkage_name.is_some() { plain } else { self.qualifier(die, budget) + &plain })
    }

    /// `ns::Class::`. GCC records no mangled name for lambdas and for what is local to a file.
    fn qualifier(&mut self, die: Die<'u, 'd>, budget: usize) -> String {
        let mut qualifier = String::new();
        let mut scope = Die { offset: die.unit.root_offset(), ..die };
        let mut host = None;
        for _ in 0..MAX_SCOPES {
            let children = self.children.entry(scope.key()).or_insert_with(|| children_of(scope).unwrap_or_default());
            match children.get(children.partition_point(|&child| child <= die.offset).wrapping_sub(1)) {
                Some(&offset) if offset != die.offset => scope.offset = offset,
                _ => break,
            }
            let name = text(scope, gimli::DW_AT_name).map(|name| name.to_string_lossy().into_owned());
            let name = match scope.unit.entry(scope.offset).map(|entry| entry.tag) {
                Ok(gimli::DW_TAG_namespace) => name.unwrap_or_else(|| "(anonymous namespace)".to_owned()),
                Ok(gimli::DW_TAG_class_type | gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type) => {
                    name.unwrap_or_else(|| self.lambda_name(host, scope.offset))
                }
                Ok(gimli::DW_TAG_module) => name.unwrap_or_default(),
                Ok(gimli::DW_TAG_subprogram) if budget > 0 => {
                    let function = self.read_name(scope, budget / 3).unwrap_or_default();
                    qualifier.clear();
                    host = Some(scope);
                    demangle(without_clone_suffix(&function))
                }
                _ => continue,
            };
            if !name.is_empty() {
                qualifier = qualifier + &name + "::";
            }
        }
        qualifier
    }

    /// Where a function has several, they are numbered in the order of the source, which outlasts most edits.
    fn lambda_name(&mut self, host: Option<Die<'u, 'd>>, lambda: UnitOffset) -> String {
        let all = host.map(|host| &*self.lambdas.entry(host.key()).or_insert_with(|| lambdas_of(host)));
        match all.filter(|all| all.len() > 1).and_then(|all| all.iter().position(|&other| other == lambda)) {
            Some(index) => format!("{{lambda#{}}}", index + 1),
            None => "{lambda}".to_owned(),
        }
    }

    fn follow(&self, die: Die<'u, 'd>, attribute: DwAt) -> Option<Die<'u, 'd>> {
        let (unit, offset) = match die.unit.entry(die.offset).ok()?.attr_value(attribute)? {
            AttributeValue::UnitRef(offset) => (die.unit, offset),
            AttributeValue::DebugInfoRef(offset) => {
                self.files.iter().find(|file| std::ptr::eq(file.dwarf, die.unit.dwarf))?.holding(offset)?
            }
            AttributeValue::DebugInfoRefSup(offset) => self.files.get(1)?.holding(offset)?,
            _ => return None,
        };
        Some(Die { unit, offset })
    }
}

fn text<'d>(die: Die<'_, 'd>, attribute: DwAt) -> Option<Reader<'d>> {
    die.unit.attr_string(die.unit.entry(die.offset).ok()?.attr_value(attribute)?).ok().filter(|text| !text.is_empty())
}

/// The nameless classes with an `operator()` in a function and its blocks, in the order of the source.
fn lambdas_of(function: Die<'_, '_>) -> Vec<UnitOffset> {
    let children = |scope| children_of(scope).unwrap_or_default().into_iter().map(|offset| Die { offset, ..function });
    let is_call =
        |member: &Die<'_, '_>| text(*member, gimli::DW_AT_name).is_some_and(|it| it.starts_with(b"operator()"));
    let (mut blocks, mut lambdas) = (vec![(function, 0)], Vec::new());
    while let Some((block, depth)) = blocks.pop() {
        for child in children(block) {
            let Ok(entry) = child.unit.entry(child.offset) else { continue };
            match entry.tag {
                gimli::DW_TAG_lexical_block if depth < MAX_SCOPES => blocks.push((child, depth + 1)),
                gimli::DW_TAG_class_type | gimli::DW_TAG_structure_type if text(child, gimli::DW_AT_name).is_none() => {
                    let Some(call) = children(child).find(is_call) else { continue };
                    let place = [gimli::DW_AT_decl_line, gimli::DW_AT_decl_column];
                    let number = |die: Die<'_, '_>, name| die.unit.entry(die.offset).ok()?.attr(name)?.udata_value();
                    lambdas.push((place.map(|name| number(child, name).or_else(|| number(call, name))), child.offset));
                }
                _ => {}
            }
        }
    }
    lambdas.sort_unstable();
    lambdas.into_iter().map(|(_, offset)| offset).collect()
}

fn children_of(scope: Die<'_, '_>) -> gimli::Result<Vec<UnitOffset>> {
    let mut tree = scope.unit.entries_tree(Some(scope.offset))?;
    let (mut children, mut offsets) = (tree.root()?.children(), Vec::new());
    while let Some(child) = children.next()? {
        offsets.push(child.entry().offset);
    }
    Ok(offsets)
}
