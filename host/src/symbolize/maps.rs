//! Names from text: a JIT's `perf-PID.map`, and the kernel's symbols as the agent lists them.

use std::collections::BTreeSet;
use std::ops::Range;

use super::functions::Alias;

/// A line of `START SIZE REST`, with both numbers in hex.
fn parse_line(line: &[u8]) -> Option<(Range<u64>, &[u8])> {
    let line = line.trim_prefix("\u{feff}".as_bytes());
    let (start, rest) = leading_number(line)?;
    let (size, rest) = leading_number(rest)?;
    Some((start..start.checked_add(size)?, rest.trim_ascii())).filter(|(_, rest)| !rest.is_empty())
}

fn leading_number(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.trim_ascii_start();
    let (digits, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    let digits = digits.strip_prefix(b"0x").or_else(|| digits.strip_prefix(b"0X")).unwrap_or(digits);
    Some((u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?, rest))
}

/// A name and its range for each of the sorted `addresses`. A runtime reuses memory without saying
/// when, so the last line wins.
pub fn jit_names<'a>(map: &'a [u8], addresses: &[u64]) -> Vec<Option<(&'a [u8], Range<u64>)>> {
    let mut names = vec![None; addresses.len()];
    let mut unnamed: BTreeSet<usize> = (0..addresses.len()).collect();
    for (range, name) in map.rsplit(|&byte| byte == b'\n' || byte == b'\r').filter_map(parse_line) {
        for index in unnamed.extract_if(super::within(addresses, &range), |_| true) {
            names[index] = Some((name, range.clone()));
        }
    }
    names
}

/// Bisects the sorted text, of which a run touches a few pages.
pub fn kernel_name(symbols: &[u8], address: u64) -> Option<(&[u8], Range<u64>)> {
    let (mut low, mut high) = (0, symbols.len());
    while low < high {
        let middle = low + (high - low) / 2;
        let start = memchr::memrchr(b'\n', &symbols[low..middle]).map_or(low, |at| low + at + 1);
        let end = memchr::memchr(b'\n', &symbols[middle..high]).map_or(high, |at| middle + at + 1);
        match parse_line(&symbols[start..end]) {
            Some((range, _)) if range.start > address => high = start,
            _ => low = end,
        }
    }
    let mut lines = symbols[..low].trim_ascii_end().rsplit(|&byte| byte == b'\n').map_while(parse_line).peekable();
    let range = lines.peek()?.0.clone();
    let aliases = lines.take_while(|(other, _)| *other == range).filter_map(|(_, rest)| match rest {
        [kind, b' ', name @ ..] => {
            Some(Alias { name, local: *kind == b't', weak: kind.eq_ignore_ascii_case(&b'w'), hidden_version: false })
        }
        _ => None,
    });
    let name = Alias::most_public(aliases)?;
    range.contains(&address).then_some((name, range))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_jit_map_is_read_as_runtimes_write_it() {
        let map = "\u{feff}1000 100 old\r\n\r\n0x1040\t0X2A  JS:*f a.js:1 \r\nnonsense\n2000 10 last".as_bytes();
        let names = jit_names(map, &[0xfff, 0x1000, 0x1069, 0x106a, 0x200f, 0x2010]);
        let names: Vec<_> = names.iter().map(|found| found.as_ref().map_or(&b""[..], |found| found.0)).collect();
        assert_eq!(names, ["", "old", "JS:*f a.js:1", "old", "last", ""].map(str::as_bytes));
    }

    proptest! {
        #[test]
        fn bisecting_finds_what_a_scan_finds(layout in prop::collection::vec((0..9u64, 1..300u64), 0..30), at in 0..5000u64) {
            let (mut text, mut end, mut expected) = (String::new(), 0, None);
            for (gap, size) in layout {
                let start = end + gap;
                end = start + size;
                text += &format!("{start:x} {size:x} T __f{start}\n{start:x} {size:x} T f{start}\n{start:x} {size:x} t g\n");
                expected = expected.or((start..end).contains(&at).then(|| format!("f{start}").into_bytes()));
            }
            prop_assert_eq!(kernel_name(text.as_bytes(), at).map(|(name, _)| name.to_vec()), expected);
        }

        #[test]
        fn any_text_is_survived(text in "[0-9a-fxT \r\n\té]{0,200}", at in any::<u64>()) {
            let found = [kernel_name(text.as_bytes(), at), jit_names(text.as_bytes(), &[at]).remove(0)];
            prop_assert!(found.into_iter().flatten().all(|(name, range)| !name.is_empty() && range.contains(&at)));
        }
    }
}
