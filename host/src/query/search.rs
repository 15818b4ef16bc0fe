//! Functions by their name or a part of it, and what they cost together.

use super::{Cost, Selection, name};
use crate::profile::{Columns, Profile};

/// Tells whether some texts together have each word of `search`, in any letter case.
pub fn finder(search: &str) -> impl Fn(&[&str]) -> bool + use<> {
    let words: Vec<String> = search.split_whitespace().map(str::to_lowercase).collect();
    move |texts| {
        let texts = std::cell::LazyCell::new(|| texts.join(" ").to_lowercase());
        words.iter().all(|word| texts.contains(word))
    }
}

/// For each function, whether its name and module have the words of `search`.
pub fn search_functions(profile: &Profile, search: &str) -> Vec<bool> {
    let (columns, finds) = (profile.columns(), finder(search));
    columns.functions.iter().map(|it| it.is_code() && finds(&[columns.str(it.name), columns.str(it.module)])).collect()
}

/// For each function of the profile, whether it is among `functions`.
pub(super) fn membership(columns: &Columns, functions: &[u32]) -> Vec<bool> {
    let mut wanted = vec![false; columns.functions.len()];
    for &function in functions {
        if let Some(wanted) = wanted.get_mut(function as usize) {
            *wanted = true;
        }
    }
    wanted
}

impl Selection {
    /// The functions that the user's `wanted` means: those of exactly that name, or else all overloads and
    /// instances of it.
    pub fn functions_named(&self, wanted: &str) -> Vec<u32> {
        let columns = self.profile().columns();
        let such = |test: &dyn Fn(&str) -> bool| -> Vec<u32> {
            let functions = (0..).zip(columns.functions);
            functions.filter(|(_, it)| it.is_code() && test(columns.str(it.name))).map(|(id, _)| id).collect()
        };
        let exact = such(&|name| name == wanted);
        if exact.is_empty() { such(&|name| name::matches(name, wanted)) } else { exact }
    }

    /// The cost of the samples with any of `functions` in their stack, each counted once.
    pub fn cost_through(&self, functions: &[bool]) -> Cost {
        let columns = self.profile().columns();
        let holding = self.stacks_through(|frame| functions[columns.frames[frame as usize].function as usize]);
        self.stacks().filter(|&(stack, _)| holding[stack as usize]).map(|(_, cost)| cost).sum()
    }
}
