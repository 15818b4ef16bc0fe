//! Functions by a part of their name, and what they cost together.

use super::{Cost, Selection};
use crate::profile::Profile;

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

impl Selection {
    /// The cost of the samples with any of `functions` in their stack, each counted once.
    pub fn cost_through(&self, functions: &[bool]) -> Cost {
        let columns = self.profile().columns();
        let holding = self.stacks_through(|frame| functions[columns.frames[frame as usize].function as usize]);
        self.stacks().filter(|&(stack, _)| holding[stack as usize]).map(|(_, cost)| cost).sum()
    }
}
