//! C++ names, through `cpp_demangle`, and around the places where that errs.

use std::fmt;

use cpp_demangle::{BorrowedSymbol, DemangleOptions, ParseOptions, Symbol};

use super::names::MAX_NAME_BYTES;

/// With parameters, so that overloads stay apart.
pub fn demangle(mangled: &str) -> Option<String> {
    const EMPTY_PACK: &str = "JE";
    spell_whole(mangled).map(|text| if mangled.contains(EMPTY_PACK) { without_empty_packs(text) } else { text })
}

fn spell_whole(mangled: &str) -> Option<String> {
    let (symbol, unread) = parse(mangled)?;
    // The library does not know all that GCC writes into an `enable_if`, but the name comes before that.
    let Some(text) = spell(&symbol, options()).filter(|_| unread.is_empty()) else {
        return spell(&symbol, options().no_params());
    };
    let mended = if is_constructor_template(mangled, &symbol, &text) {
        // The library skips a return type, which these lack.
        split_nested_name(mangled)
            .and_then(|(name, parameters)| spell(&parse(&format!("{name}v{parameters}"))?.0, options()))
    } else if is_garbled_lambda(&text) {
        split_nested_name(mangled).and_then(|(name, _)| spell(&parse(name)?.0, options()))
    } else {
        None
    };
    mended.or(Some(text))
}

fn options() -> DemangleOptions {
    DemangleOptions::new().no_return_type().recursion_limit(192)
}

/// The symbol at the start of `mangled`, and what follows it.
fn parse(mangled: &str) -> Option<(BorrowedSymbol<'_>, &[u8])> {
    Symbol::with_tail_and_options(mangled, &ParseOptions::default().recursion_limit(160)).ok()
}

/// Template-heavy code has names of many kilobytes, but a few bytes of substitutions can spell gigabytes.
fn spell(symbol: &BorrowedSymbol, options: DemangleOptions) -> Option<String> {
    struct Bounded(String);
    impl fmt::Write for Bounded {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.push_str(text);
            if self.0.len() > MAX_NAME_BYTES { Err(fmt::Error) } else { Ok(()) }
        }
    }
    let mut text = Bounded(String::new());
    symbol.structured_demangle(&mut text, &options).ok().map(|()| text.0)
}

/// Splits before the parameters. A nested name ends with an `E`, and nothing short of that is a symbol.
fn split_nested_name(mangled: &str) -> Option<(&str, &str)> {
    let ends: Vec<usize> = mangled.match_indices('E').map(|(at, _)| at + 1).collect();
    Some(mangled.split_at(*ends.get(ends.partition_point(|&end| parse(&mangled[..end]).is_none()))?))
}

fn is_constructor_template(mangled: &str, symbol: &BorrowedSymbol, text: &str) -> bool {
    // Template arguments, or an ABI tag before them, follow the constructor's kind.
    let may_be = mangled.as_bytes().windows(3).any(|part| matches!(part, [b'C', b'1'..=b'5', b'I' | b'B']));
    let is_template = || spell(symbol, options().no_params()).is_some_and(|name| name.ends_with('>'));
    // Every other template has a return type.
    let returns_nothing =
        || spell(symbol, DemangleOptions::new().recursion_limit(192)).is_some_and(|full| full == text);
    may_be && is_template() && returns_nothing()
}

/// Where a lambda takes a template's instance, the library spells the parameters of its `operator()` amid its own.
fn is_garbled_lambda(text: &str) -> bool {
    let unqualified = text.trim_suffix(" const");
    text.contains("}::operator()") && (unqualified.ends_with("}::operator()") || unqualified.ends_with('>'))
}

/// The library leaves the comma before an empty parameter pack, and what would qualify its elements.
fn without_empty_packs(mut text: String) -> String {
    const PLACES: [(&str, &str, &str); 6] = [
        (", ", ", ", ", "),
        (", ", ")", ")"),
        (", ", ">", ">"),
        ("(", ", ", "("),
        ("<", ", ", "<"),
        (">(", ")", ">()"),
    ];
    for qualifier in ["", "&&", "&", " const&", "const&"] {
        for (before, after, kept) in PLACES {
            text = text.replace(&format!("{before}{qualifier}{after}"), kept);
        }
    }
    text
}
