//! Shorter forms of function names.

use std::borrow::Cow;

use console::measure_text_width;

const ELLIPSIS: char = '…';
/// Those of C++ that hold a bracket, the longest first.
const OPERATORS: [&str; 13] = ["<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "()", "[]", "<", ">"];

/// Whether the user's `wanted` means `function`: its whole name, or that without leading scopes, parameters,
/// template arguments, or what compilers and runtimes add.
pub fn matches(function: &str, wanted: &str) -> bool {
    if function == wanted {
        return true;
    }
    let innermost = wanted.split(['<', '(']).next().and_then(|it| it.rsplit([':', '.']).next()).unwrap_or(wanted);
    if wanted.is_empty() || !function.contains(innermost) {
        return false;
    }
    let ends_in_wanted = |name: &str| {
        let scopes = name.strip_suffix(wanted);
        scopes.is_some_and(|it| it.is_empty() || it.ends_with("::") || it.ends_with([' ', '.', '/']))
    };
    let fits = |name: &str| ends_in_wanted(name) || ends_in_wanted(without_qualifiers(name));
    let function = scripted(function).unwrap_or(function);
    // Square brackets hold ABI tags, Go's type arguments, and the file that tells namesakes apart.
    let untagged = collapse(function, ('[', ']'), 0, None);
    let plain = without_target(untagged.trim_end());
    let plain = if plain.contains(".(*") { &plain.replacen("(*", "", 1).replacen(')', "", 1) } else { plain };
    let bare = bare(plain);
    [function, plain, &collapse(plain, ('(', ')'), 0, None), &bare].into_iter().any(fits)
        || rust_methods(&bare).any(|method| fits(&method))
}

/// Whether `function` is only a place in `module`.
pub fn is_address(function: &str, module: &str) -> bool {
    function.strip_prefix(module).is_some_and(|rest| rest.starts_with("+0x"))
}

pub fn is_jit_map(module: &str) -> bool {
    module.starts_with("perf-") && module.ends_with(".map")
}

/// `f()` for `f() const &`, and `f` for what is left of Rust's `f::<T>`.
fn without_qualifiers(mut name: &str) -> &str {
    while let Some(rest) = [" const", " volatile", " &&", " &", "::"].iter().find_map(|it| name.strip_suffix(it)) {
        name = rest;
    }
    name
}

/// `f` for `f.avx2`, one of the versions that `target_clones` makes.
fn without_target(name: &str) -> &str {
    const TARGETS: [&str; 10] = ["default", "arch_", "avx", "sse2", "sse3", "sse4", "ssse3", "fma", "bmi", "popcnt"];
    let is_target = |it: &str| TARGETS.iter().any(|target| it.starts_with(target)) && !it.contains(char::is_uppercase);
    name.match_indices('.').find(|(at, _)| is_target(&name[at + 1..])).map_or(name, |(at, _)| &name[..at])
}

/// `hot` for node's `JS:*hot /app.js:1:13` and for Python's `py::hot:/app.py`.
pub fn scripted(name: &str) -> Option<&str> {
    if let Some(rest) = name.strip_prefix("py::") {
        return rest.split_once(":/").or_else(|| rest.split_once(":<")).map(|(function, _)| function);
    }
    let rest = ["JS:", "LazyCompile:", "Function:"].iter().find_map(|kind| name.strip_prefix(kind))?;
    // An `o` marks code that replaced a running loop.
    let rest = rest.strip_prefix('o').filter(|rest| rest.starts_with(['*', '+'])).unwrap_or(rest);
    let rest = rest.trim_start_matches(['*', '~', '^', '+', '\'']);
    Some(rest.split_once(" /").or_else(|| rest.rsplit_once(' ')).map_or(rest, |(function, _)| function))
}

/// The file in a name that [`scripted`] knows.
pub(super) fn script(name: &str) -> Option<&str> {
    let place = name[name.substr_range(scripted(name)?)?.end..].trim_start_matches([' ', ':']);
    let digits = place.trim_end_matches(|c: char| c.is_ascii_digit() || c == ':').len();
    Some(place[digits..].find(':').map_or(place, |colon| &place[..digits + colon]))
}

/// `A::go` and `Trait::go` for `<A as Trait>::go` and `m::<impl Trait for A>::go`.
fn rust_methods(bare: &str) -> impl Iterator<Item = String> {
    let inside = bare.strip_prefix('<').or_else(|| Some(bare.split_once("<impl ")?.1));
    inside.and_then(|it| it.split_once(">::")).into_iter().flat_map(|(owners, method)| {
        owners.split(" as ").flat_map(|it| it.split(" for ")).take(2).map(move |owner| format!("{owner}::{method}"))
    })
}

/// `function` without its parameters and template arguments.
pub fn bare(function: &str) -> String {
    collapse(&collapse(function, ('(', ')'), 0, None), ('<', '>'), 0, None)
}

/// Fits `function` into `width` cells. Template arguments go first, from the deepest, then parameters,
/// then the outer scopes. A script's function loses the start of its path.
pub fn shorten(function: &str, width: usize) -> Cow<'_, str> {
    let fits = |name: &str| measure_text_width(name) <= width;
    if fits(function) {
        return Cow::Borrowed(function);
    }
    // A nameless OpenMP region must not pass for the function that it is in.
    if let Some((region, _)) = function.split_once(" in ").filter(|(region, _)| region.contains("+0x")) {
        return keep_end(region, width);
    }
    // The brackets in a pattern that node compiled are no arguments.
    if function.starts_with("RegExp.") {
        return console::truncate_str(function, width, "…");
    }
    let own = scripted(function).and_then(|own| function.substr_range(own));
    if let Some((head, place)) = own.map(|own| function.split_at(own.end))
        && let Some(room @ 2..) = width.checked_sub(measure_text_width(head))
    {
        return Cow::Owned(format!("{head} {}", keep_end(place, room - 1)));
    }
    let mut name = String::new();
    for depth in [2, 1, 0] {
        name = collapse(function, ('<', '>'), depth, Some(ELLIPSIS));
        if fits(&name) {
            return Cow::Owned(name);
        }
    }
    name = collapse(&name, ('(', ')'), 0, Some(ELLIPSIS));
    if !fits(&name) {
        name = without_path_of_trait(&name).unwrap_or(name);
    }
    if name.contains([':', '.', '+']) {
        // What is left of a scope may be no more than `…>`.
        let end = keep_end(&name, width);
        let is_useless =
            |(scope, _): &(&str, &str)| scope.starts_with(ELLIPSIS) && !scope.contains(char::is_alphanumeric);
        return Cow::Owned(
            end.split_once("::").filter(is_useless).map_or(end.to_string(), |(_, rest)| format!("…::{rest}")),
        );
    }
    // Plain names differ at either end.
    let start = console::truncate_str(&name, width / 2, "");
    let end = name.get(start.len()..).unwrap_or_default();
    Cow::Owned(format!("{start}{}", keep_end(end, width - measure_text_width(&start))))
}

/// `<m::A as Trait>::go` for Rust's `<m::A as n::Trait>::go`, and the like for `<impl n::Trait for m::A>::go`.
fn without_path_of_trait(name: &str) -> Option<String> {
    let (before, rest) =
        [" as ", "<impl "].iter().find_map(|word| Some(name.split_at(name.find(word)? + word.len())))?;
    let path = &rest[..rest.find([' ', '<', '>'])?];
    Some(format!("{before}{}", &rest[path.rfind("::")? + 2..]))
}

/// Fits `text` into `width` cells by cutting its start.
pub fn keep_end(text: &str, width: usize) -> Cow<'_, str> {
    if measure_text_width(text) <= width {
        return Cow::Borrowed(text);
    }
    let mut used = 1;
    let fitting = text.char_indices().rev().take_while(|(_, c)| {
        used += measure_text_width(c.encode_utf8(&mut [0; 4]));
        used <= width
    });
    let start = fitting.last().map_or(text.len(), |(index, _)| index);
    Cow::Owned(format!("{ELLIPSIS}{}", &text[start..]))
}

/// Replaces what lies in brackets deeper than `keep` with `filler`. Without one, the brackets go too.
fn collapse(name: &str, (open, close): (char, char), keep: usize, filler: Option<char>) -> String {
    let mut short = String::new();
    // For each open bracket, whether it counts. Rust's `<T as Trait>::f` and `(anonymous namespace)` do not.
    let mut brackets = Vec::new();
    let mut depth = 0;
    let mut operator_end = 0;
    for (index, c) in name.char_indices() {
        let (before, rest) = name.split_at(index);
        if before.ends_with("operator") {
            operator_end = index + OPERATORS.iter().find(|it| rest.starts_with(**it)).map_or(0, |it| it.len());
        }
        // A space parts `operator<` from its template arguments.
        if index == operator_end && index > 0 && rest.starts_with(" <") && open == '<' && filler.is_none() {
            continue;
        }
        let in_operator = index < operator_end || c == '>' && before.ends_with('-');
        let hidden_before = depth > keep;
        if c == open && !in_operator {
            let counts = index > 0 && !rest.starts_with("(anonymous") && !rest.starts_with("<impl ");
            brackets.push(counts);
            depth += usize::from(counts);
        } else if c == close && !in_operator {
            depth -= usize::from(brackets.pop().unwrap_or(false));
        }
        match (hidden_before, depth > keep, filler) {
            (false, false, _) | (true, false, Some(_)) => short.push(c),
            (false, true, Some(_)) if rest[1..].starts_with(close) => short.push(c),
            (false, true, Some(filler)) => short.extend([c, filler]),
            _ => {}
        }
    }
    short
}

#[cfg(test)]
mod tests {
    use super::*;

    const PUSH: &str = "std::vector<std::pair<int, std::vector<char>>>::push_back(std::pair<int, char> const&)";

    #[test]
    fn template_arguments_go_first() {
        assert_eq!(shorten(PUSH, 200), PUSH);
        assert_eq!(shorten(PUSH, 70), "std::vector<std::pair<…>>::push_back(std::pair<int, char> const&)");
        assert_eq!(shorten(PUSH, 50), "std::vector<…>::push_back(std::pair<…> const&)");
        assert_eq!(shorten(PUSH, 30), "std::vector<…>::push_back(…)");
        assert_eq!(shorten(PUSH, 15), "…::push_back(…)");
    }

    #[test]
    fn operators_and_trait_scopes_are_no_template_arguments() {
        assert_eq!(shorten("Matrix<double, 3>::operator<<(int)", 30), "Matrix<…>::operator<<(int)");
        assert_eq!(shorten("Pointer<Something>::operator->()", 30), "Pointer<…>::operator->()");
        assert_eq!(shorten("Less<Something>::operator()(Something, Something)", 30), "Less<…>::operator()(…)");
        assert_eq!(shorten("<Vec<(u32, fn() -> u64)> as Drop>::drop", 30), "<Vec<…> as Drop>::drop");
        assert_eq!(shorten("Text::operator=(Text const&, int)", 30), "Text::operator=(…)");
        assert_eq!(shorten("Text<char>::operator<=>(Text<char>)", 30), "Text<…>::operator<=>(Text<…>)");
        assert_eq!(shorten("(anonymous namespace)::run(int, int, int)", 30), "(anonymous namespace)::run(…)");
    }

    #[test]
    fn a_narrow_name_keeps_what_tells_it_apart() {
        assert_eq!(shorten("std::operator>><char, std::allocator<char> >(std::istream&)", 20), "…d::operator>><…>(…)");
        assert_eq!(shorten("std::basic_string<char>::_M_data() const", 20), "…::_M_data() const");
        assert_eq!(
            shorten("<alloc::string::String as core::cmp::PartialEq>::eq", 33),
            "…string::String as PartialEq>::eq"
        );
        assert_eq!(shorten("core::num::<impl core::fmt::Display for u32>::fmt", 30), "…::<impl Display for u32>::fmt");
        assert_eq!(shorten("app::a_long_function::{{closure}}", 22), "…function::{{closure}}");
        assert_eq!(shorten("__memcpy_avx_unaligned_erms", 20), "__memcpy_a…gned_erms");
        assert_eq!(shorten("regexp/syntax.(*parser).parseClass", 12), "….parseClass");
    }

    #[test]
    fn a_nameless_region_keeps_its_own_address() {
        assert_eq!(shorten("libimage.so.3+0x888c0 in libimage.so.3+0x887b0", 15), "…e.so.3+0x888c0");
    }

    #[test]
    fn a_name_of_brackets_alone_is_shortened() {
        assert_eq!(shorten(&format!("f{}{}", "<".repeat(30_000), ">".repeat(30_000)), 5), "f<…>");
    }

    #[test]
    fn a_name_matches_without_its_decorations() {
        for wanted in [PUSH, "push_back", "vector::push_back", "std::vector::push_back"] {
            assert!(matches(PUSH, wanted), "{wanted}");
        }
        for wanted in ["back", "vector", "pair", ""] {
            assert!(!matches(PUSH, wanted), "{wanted}");
        }
        assert!(matches("double Grid::at<3>(int) const", "Grid::at<3>"));
        assert!(matches("core::ptr::drop_in_place::<Foo>", "drop_in_place"));
    }

    #[test]
    fn each_language_has_its_everyday_names() {
        for (function, meant, not_meant) in [
            ("render[abi:cxx11](int)", &["render", "render(int)"][..], "cxx11"),
            ("Q::g() const &", &["g", "Q::g", "Q::g()"], "Q"),
            ("Q::f() &&", &["f", "Q::f()"], "Q::f() &"),
            ("Q::h() const volatile", &["Q::h"], "Q"),
            ("Q::operator[](int)", &["operator[]"], "operator"),
            ("multi().avx2", &["multi", "multi()"], "multi().default"),
            ("multi.default.1", &["multi"], "default"),
            ("solve._omp_fn.0", &["solve._omp_fn.0"], "solve"),
            ("helper() [s1.c]", &["helper", "helper()"], "helper() [s2.c]"),
            ("main.rec", &["rec"], "main"),
            ("net/http.(*conn).serve", &["serve", "conn.serve", "(*conn).serve", "http.conn.serve"], "conn"),
            ("main.Sum[go.shape.int]", &["Sum", "main.Sum"], "int"),
            ("<r::A<u8> as r::Trait>::go", &["go", "A::go", "r::A::go", "Trait::go"], "B::go"),
            ("<r::A>::go", &["A::go"], "A"),
            ("m::<impl r::Trait for r::A>::go", &["A::go", "Trait::go"], "Trait"),
            ("JS:*hot /my app/j.js:1:13", &["hot"], "j.js"),
            ("JS:o*'open /j.js:1:13", &["open"], "pen"),
            ("JS:open /j.js:1:13", &["open"], "pen"),
            ("Q::operator==(Q const&) const", &["operator==", "Q::operator=="], "operator="),
            ("std::operator>><char, A<char> >(S<char>&)", &["operator>>", "std::operator>>"], "operator>"),
            ("std::operator<=><char>(S<char>)", &["operator<=>"], "operator<="),
            ("std::operator<< <char>(S<char>)", &["operator<<"], "operator<"),
            ("JS:~load node:internal/loader:1:2", &["load"], "loader"),
            ("py::Grid.step:/app.py", &["step", "Grid.step"], "py"),
        ] {
            assert!(meant.iter().all(|wanted| matches(function, wanted)), "{function}");
            assert!(!matches(function, not_meant), "{function}");
        }
    }

    proptest::proptest! {
        #[test]
        fn any_name_fits(name in "(operator|[<>()=:é漢a -]){0,40}", width in 1_usize..50) {
            proptest::prop_assert!(measure_text_width(&shorten(&name, width)) <= width);
        }
    }
}
