//! Turns the text of `/proc/kallsyms` into [`Role::KernelSymbols`](prof_protocol::files::Role::KernelSymbols).

use std::io::Write;
use std::ops::Range;

/// `ffffffffc03a5000 t ext4_bread\t[ext4]`
struct Line<'a> {
    address: u64,
    kind: char,
    name: &'a str,
    module: &'a str,
}

impl<'a> Line<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut fields = line.split_ascii_whitespace();
        let (address, kind, name) = (hex(fields.next()?)?, fields.next()?.chars().next()?, fields.next()?);
        Some(Line { address, kind, name, module: fields.next().unwrap_or_default().trim_matches(['[', ']']) })
    }

    /// Labels that the linker or assembler put inside functions must not end them.
    fn is_label(&self) -> bool {
        self.name.starts_with('$') || self.name.starts_with(".L")
    }

    /// The others mark sections and padding: they end the function before, and name nothing.
    fn is_function(&self) -> bool {
        let is_bound = ["_text_start", "_text_end"].iter().any(|end| self.name.ends_with(end));
        let marks_section = is_bound && self.name.starts_with("__");
        let marks_padding = ["__pfx_", "__cfi_"].iter().any(|start| self.name.starts_with(start));
        matches!(self.kind, 't' | 'T' | 'w' | 'W')
            && !marks_section
            && !marks_padding
            && !matches!(self.name, "_text" | "_stext" | "_etext" | "__pi__text")
    }
}

/// `None` where the symbol is absent; 0 where its address is hidden.
pub fn address_of(kallsyms: &str, symbol: &str) -> Option<u64> {
    kallsyms.lines().filter_map(Line::parse).find(|line| line.name == symbol).map(|line| line.address)
}

fn hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok()
}

/// Addresses count from `_stext`. Code that runs only during boot is left out: its memory is reused.
pub fn kernel_functions(kallsyms: &str) -> Vec<u8> {
    let lines: Vec<Line<'_>> = kallsyms.lines().filter_map(Line::parse).collect();
    let address_of = |name| lines.iter().find(|line| line.name == name).map(|line| line.address);
    let Some(start) = address_of("_stext").filter(|&start| start != 0) else { return Vec::new() };
    let end = address_of("_etext").or_else(|| address_of("_sinittext")).unwrap_or(u64::MAX);
    functions(lines, start..end, |last| if end == u64::MAX { last } else { end })
}

/// Addresses count from the start of `text`.
pub fn module_functions(kallsyms: &str, module: &str, text: Range<u64>, page_size: u64) -> Vec<u8> {
    let lines = kallsyms.lines().filter_map(Line::parse).filter(|line| line.module == module).collect();
    // kallsyms has no sizes. Only the page on which the last function starts is surely the module's.
    functions(lines, text, |last| (last | (page_size - 1)).saturating_add(1))
}

/// Each function reaches to the next symbol within `text`; the last one to `end_of_last(start)`.
fn functions(mut lines: Vec<Line<'_>>, text: Range<u64>, end_of_last: impl Fn(u64) -> u64) -> Vec<u8> {
    lines.retain(|line| text.contains(&line.address) && !line.is_label());
    lines.sort_by_key(|line| line.address);
    let mut list = Vec::new();
    let mut groups = lines.chunk_by(|a, b| a.address == b.address).peekable();
    while let Some(aliases) = groups.next() {
        let start = aliases[0].address;
        let end = groups.peek().map_or_else(|| end_of_last(start).min(text.end), |next| next[0].address);
        for Line { kind, name, .. } in aliases.iter().filter(|line| line.is_function() && end > start) {
            let _ = writeln!(list, "{:x} {:x} {kind} {name}", start - text.start, end - start);
        }
    }
    list
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn functions_count_from_stext_and_end_with_the_text() {
        let kallsyms = "0000000000000000 A cpu_number\nffff0000 T _text\nffff1000 T _stext\nffff1000 T first\n\
                        ffff1030 t __pfx_second\nffff1040 T __sched_text_start\nffff1040 T second\nffff1040 t alias\n\
                        ffff1080 T _etext\nffff2000 D data\nffff3000 t boot_only\n";
        assert_eq!(kernel_functions(kallsyms), b"0 30 T first\n40 40 T second\n40 40 t alias\n");
    }

    #[test]
    fn hidden_addresses_give_no_functions() {
        assert_eq!(kernel_functions("00000000 T _stext\n00000000 T first\n00000000 T _etext\n"), b"");
    }

    #[test]
    fn a_module_does_not_reach_into_the_bpf_program_behind_it() {
        let kallsyms = "c0001f00 t last\t[m]\nc0001000 t $x\t[m]\nc0001000 T first\t[m]\nc0001100 t $d\t[m]\n\
                        c0009000 d data\t[m]\nc0002040 t bpf_prog_1\t[bpf]\nc0000000 t other\t[n]\n";
        let list = module_functions(kallsyms, "m", 0xc000_1000..0xc000_5000, 4096);
        assert_eq!(list, b"0 f00 T first\nf00 100 t last\n");
    }

    proptest! {
        #[test]
        fn functions_never_overlap(kallsyms in "(([0-9]{1,3}|f{15,17}) [tTd] (_stext|_etext|a|é)?(\t\\[m\\])?\n){0,30}") {
            for list in [kernel_functions(&kallsyms), module_functions(&kallsyms, "m", 1..u64::MAX, 4096)] {
                let list = String::from_utf8(list).unwrap();
                let bounds = |line: &str| line.split(' ').take(2).map(|field| hex(field).unwrap()).collect::<Vec<_>>();
                let all: Vec<_> = list.lines().map(bounds).collect();
                prop_assert!(all.windows(2).all(|two| two[0] == two[1] || two[0][0] + two[0][1] <= two[1][0]));
            }
        }
    }
}
