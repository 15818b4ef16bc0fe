//! Where a report goes, and in which format. Names from a target stay plain text in each.

use std::borrow::Cow;
use std::env;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{CompactFormatter, Formatter};

use crate::ui;

/// For text that goes to a file or a pipe.
const DEFAULT_WIDTH: usize = 120;
const MIN_WIDTH: usize = 40;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Csv,
    Json,
}

pub struct Output<'a> {
    pub out: &'a mut dyn Write,
    pub format: Format,
    pub csv_delimiter: u8,
    /// Of text, in cells.
    pub width: usize,
}

impl<'a> Output<'a> {
    /// Text as wide as `COLUMNS` says, or else as `terminal` is.
    pub fn text(out: &'a mut dyn Write, terminal: Option<console::Term>) -> Self {
        let asked = env::var("COLUMNS").ok().and_then(|columns| columns.trim().parse().ok()).filter(|&width| width > 0);
        let width = asked.or_else(|| Some(terminal?.size_checked()?.1.into())).unwrap_or(DEFAULT_WIDTH);
        Output { out, format: Format::Text, csv_delimiter: b',', width: width.max(MIN_WIDTH) }
    }

    /// Text as wide as the terminal on stderr.
    pub fn for_stderr(out: &'a mut dyn Write) -> Self {
        Output::text(out, Some(console::Term::stderr()))
    }

    /// Writes `text` after `lead`, broken at spaces, with further lines indented as far as the first. A line that
    /// starts with a space is a command to copy, and stays whole.
    pub fn paragraph(&mut self, lead: &str, text: &str) -> io::Result<()> {
        let indent = console::measure_text_width(lead);
        let mut lead = lead;
        for line in ui::printable(text).lines() {
            write!(self.out, "{:indent$}", std::mem::take(&mut lead))?;
            let mut used = indent;
            let words: Vec<&str> = line.split(' ').collect();
            // An option stays with its value, and a time with its unit.
            let is_unit = |word: &str| word.trim_end_matches(|c: char| c.is_ascii_punctuation()) == "s";
            let stay_together =
                |word: &&str, next: &&str| line.starts_with(' ') || word.starts_with('-') || is_unit(next);
            for (index, unit) in words.chunk_by(stay_together).enumerate() {
                let unit = unit.join(" ");
                let width = console::measure_text_width(&unit);
                if index > 0 && used + 1 + width > self.width {
                    write!(self.out, "\n{:indent$}", "")?;
                    used = indent;
                } else if index > 0 {
                    self.out.write_all(b" ")?;
                    used += 1;
                }
                self.out.write_all(unit.as_bytes())?;
                used += width;
            }
            writeln!(self.out)?;
        }
        Ok(())
    }

    pub fn csv<R: IntoIterator<Item = impl AsRef<str>>>(&mut self, records: impl Iterator<Item = R>) -> io::Result<()> {
        let mut csv = csv::WriterBuilder::new().delimiter(self.csv_delimiter).from_writer(&mut self.out);
        // csv's own conversion would hide that a pipe was closed.
        let unwrap = |error: csv::Error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        };
        for record in records {
            for field in record {
                csv.write_field(inert(field.as_ref()).as_bytes()).map_err(unwrap)?;
            }
            csv.write_record(None::<&[u8]>).map_err(unwrap)?;
        }
        csv.flush()
    }

    /// One value, without a line break.
    pub fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        Ok(value.serialize(&mut serde_json::Serializer::with_formatter(&mut self.out, TerminalSafe))?)
    }
}

/// A spreadsheet would run a cell that starts like a formula.
fn inert(field: &str) -> Cow<'_, str> {
    let field = ui::printable_name(field);
    let is_formula = field.trim_start().starts_with(['=', '+', '-', '@']) && field.parse::<f64>().is_err();
    if is_formula { Cow::Owned(format!("'{field}")) } else { field }
}

/// Also escapes the control characters that JSON lets through.
struct TerminalSafe;

impl Formatter for TerminalSafe {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, fragment: &str) -> io::Result<()> {
        if fragment.is_ascii() && !fragment.contains('\x7f') {
            return CompactFormatter.write_string_fragment(out, fragment);
        }
        fragment.chars().try_for_each(|c| match ui::printable_name(c.encode_utf8(&mut [0; 4])) {
            Cow::Borrowed(plain) => out.write_all(plain.as_bytes()),
            Cow::Owned(_) => write!(out, "\\u{:04x}", c as u32),
        })
    }
}
