//! Why a filter or a function's name finds nothing.

use crate::profile::ANY_JIT_MAP;
use crate::query::{Key, Selection, Subject, finder, name, seconds};
use crate::ui;

const MAX_SIMILAR: usize = 5;

/// Says so where the filters leave no sample.
pub fn explain_if_empty(selection: &Selection) {
    let query = selection.query();
    if (!query.filters.is_empty() || query.time.is_some()) && selection.sampled().samples == 0 {
        ui::say(format_args!("no sample passes the filters; {}", hint(selection)));
    }
}

fn hint(selection: &Selection) -> String {
    let query = selection.query();
    let wanted = || query.filters.iter().filter(|filter| !filter.negated);
    let on_function = || wanted().filter(|it| it.subject.is_stack() || it.subject == Subject::Key(Key::Function));
    if let Some(filter) = on_function().find(|filter| selection.functions_named(&filter.value).is_empty()) {
        return unknown_function(selection, &filter.value);
    }
    if let Some(filter) = on_function().find(|filter| !filter.subject.is_stack()) {
        return format!("to keep what a function calls too, use --filter stack={}", ui::shell_word(&filter.value));
    }
    if wanted().any(|it| it.subject == Subject::Key(Key::Module) && name::is_jit_map(&it.value)) {
        return format!(
            "the maps of several processes are all {ANY_JIT_MAP}, and a script's functions may have only total time; \
             try --filter process=PID, and `prof report hotspots --sort total`"
        );
    }
    match (query.time.and(selection.profile().run().elapsed_ns()), wanted().find(|it| !it.subject.is_stack())) {
        (Some(elapsed_ns), _) => format!("the run took {:.3} s", seconds(elapsed_ns)),
        (_, Some(filter)) => {
            format!("`prof report hotspots --group-by {}` lists the values that have self time", filter.subject)
        }
        _ => "leave one out".to_owned(),
    }
}

/// Offers the functions that hold `wanted`, in any letter case and with `*` for any text.
pub fn unknown_function(selection: &Selection, wanted: &str) -> String {
    let (columns, finds) = (selection.profile().columns(), finder(&wanted.replace(".*", " ").replace('*', " ")));
    let names = columns.functions.iter().filter(|it| it.is_code()).map(|it| columns.str(it.name));
    let mut similar: Vec<&str> = names.filter(|name| finds(&[name])).collect();
    similar.sort_by_key(|name| name.len());
    let similar: Vec<_> = similar.into_iter().take(MAX_SIMILAR).map(|similar| name::shorten(similar, 80)).collect();
    let examples = if similar.is_empty() { String::new() } else { format!(", such as {}", similar.join("; ")) };
    format!("no sampled function is named `{wanted}`; `prof report hotspots` lists those that are{examples}")
}
