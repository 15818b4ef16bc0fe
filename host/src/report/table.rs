//! Rows of cells, written as aligned text, CSV or JSON.

use std::borrow::Cow;
use std::{io, iter};

use console::measure_text_width;
use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};

use super::{Format, Output, percent};
use crate::query::{Field, Value, name, seconds};
use crate::ui;

const GAP: usize = 2;
/// No text column is squeezed below this.
const MIN_TEXT_WIDTH: usize = 10;

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Cell<'a> {
    /// Loses its end where it does not fit.
    Text(Cow<'a, str>),
    /// Loses its start.
    Path(&'a str),
    /// A function's name, and what text shows before and after it.
    #[serde(serialize_with = "name_alone")]
    Function(String, &'a str, &'static str),
    /// Text that is aligned like a number, and never cut.
    Figure(String),
    Integer(u64),
    /// Text shows three decimals.
    Number(f64),
    /// From 0 to 1. Text shows a percentage.
    Share(f64),
    Flag(bool),
    Empty,
}

fn name_alone<S: Serializer>(_: &str, name: &str, _: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(name)
}

impl<'a> Cell<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Cell::Text(text.into())
    }

    pub fn function(name: &'a str) -> Self {
        Cell::Function(String::new(), name, "")
    }

    /// Seconds for an amount of time.
    pub fn amount(amount: u64, is_time: bool) -> Self {
        if is_time { Cell::Number(seconds(amount)) } else { Cell::Integer(amount) }
    }

    fn is_text(&self) -> bool {
        matches!(self, Cell::Text(_) | Cell::Path(_) | Cell::Function(..))
    }

    fn number(&self) -> Option<f64> {
        match *self {
            Cell::Integer(number) => Some(number as f64),
            Cell::Number(number) | Cell::Share(number) => Some(number),
            _ => None,
        }
    }

    fn into_csv(self) -> Cow<'a, str> {
        match self {
            Cell::Text(text) => text,
            Cell::Figure(text) => text.into(),
            Cell::Path(text) | Cell::Function(_, text, _) => text.into(),
            Cell::Integer(number) => number.to_string().into(),
            Cell::Number(number) | Cell::Share(number) => number.to_string().into(),
            Cell::Flag(flag) => flag.to_string().into(),
            Cell::Empty => "".into(),
        }
    }

    fn fitted(&self, width: usize) -> String {
        match self {
            Cell::Text(text) => console::truncate_str(&ui::printable_name(text), width, "…").into_owned(),
            Cell::Path(path) => name::keep_end(&ui::printable_name(path), width).into_owned(),
            Cell::Function(before, function, after) => {
                let room = width.saturating_sub(measure_text_width(before) + after.len()).max(1);
                format!("{before}{}{after}", name::shorten(&ui::printable_name(function), room))
            }
            Cell::Figure(text) => text.clone(),
            Cell::Integer(number) => number.to_string(),
            Cell::Number(number) => format!("{number:.3}"),
            Cell::Share(share) => percent(*share),
            Cell::Flag(flag) => (if *flag { "yes" } else { "no" }).to_owned(),
            Cell::Empty => String::new(),
        }
    }
}

struct Column<'a, R> {
    heading: String,
    cell: Box<dyn Fn(&R) -> Cell<'a> + 'a>,
}

/// Says how to show rows of type `R`. It keeps only the columns of its format.
pub struct Table<'a, R> {
    format: Format,
    columns: Vec<Column<'a, R>>,
    keys: usize,
}

impl<'a, R> Table<'a, R> {
    pub fn new(format: Format) -> Self {
        Table { format, columns: Vec::new(), keys: 0 }
    }

    /// A column with `name` in CSV and JSON, and `title` in text. Where that is empty, it is left out.
    pub fn column(&mut self, name: &str, title: &str, cell: impl Fn(&R) -> Cell<'a> + 'a) -> &mut Self {
        let heading = if self.format == Format::Text { title } else { name };
        if !heading.is_empty() {
            self.columns.push(Column { heading: heading.to_owned(), cell: Box::new(cell) });
        }
        self
    }

    /// Leaves the columns so far empty in the rows that are `idle`.
    pub fn blank_where(&mut self, idle: impl Fn(&R) -> bool + Copy + 'a)
    where
        R: 'a,
    {
        for Column { heading, cell } in std::mem::take(&mut self.columns) {
            let cell = Box::new(move |row: &R| if idle(row) { Cell::Empty } else { cell(row) });
            self.columns.push(Column { heading, cell });
        }
    }

    /// A column that says what a row is. CSV and JSON have these first. Text has the figures first, where the
    /// eye finds them whatever the names' lengths.
    pub fn key(&mut self, field: Field, value: impl Fn(&R) -> Value<'a> + 'a) -> &mut Self {
        let title = match field {
            Field::Pid | Field::Tid | Field::Cpu => field.name().to_uppercase(),
            _ => field.name()[..1].to_uppercase() + &field.name()[1..],
        };
        let is_text = self.format == Format::Text;
        self.column(field.name(), &title, move |row| match (field, value(row)) {
            (Field::Function, Value::Text(name)) => Cell::function(name),
            (Field::File, Value::Text(path)) => Cell::Path(path),
            (Field::File, Value::Unknown) if is_text => Cell::text("[no line information]"),
            (_, Value::Text(text)) => Cell::text(text),
            (_, Value::Number(number)) => Cell::Integer(number.into()),
            (_, Value::Unknown) => Cell::Empty,
        });
        if !is_text {
            self.columns[self.keys..].rotate_right(1);
            self.keys += 1;
        }
        self
    }

    pub fn write(&self, rows: &[R], output: &mut Output) -> io::Result<()> {
        let cells = |row| self.columns.iter().map(move |column| (column.cell)(row));
        match self.format {
            Format::Text => self.write_text(rows, output),
            Format::Csv => {
                output.csv([self.columns.iter().map(|column| &column.heading)].into_iter())?;
                output.csv(rows.iter().map(|row| cells(row).map(Cell::into_csv)))
            }
            Format::Json => {
                output.out.write_all(b"[")?;
                for (index, row) in rows.iter().enumerate() {
                    output.out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
                    output.json(&Object(self, row))?;
                }
                output.out.write_all(b"\n]\n")
            }
        }
    }

    pub fn write_limited(&self, rows: &[R], limit: usize, output: &mut Output) -> io::Result<()> {
        let (shown, rest) = rows.split_at(limit.min(rows.len()));
        self.write_first(shown, Some(rest.len()), output)
    }

    /// Text says that `rest` more rows follow. `None` is some that were not counted.
    pub fn write_first(&self, rows: &[R], rest: Option<usize>, output: &mut Output) -> io::Result<()> {
        self.write(rows, output)?;
        if self.format == Format::Text && rest != Some(0) {
            let count = rest.map_or("and".to_owned(), |rest| rest.to_string());
            writeln!(output.out, "({count} more; --limit 0 shows all)")?;
        }
        Ok(())
    }

    fn write_text(&self, rows: &[R], output: &mut Output) -> io::Result<()> {
        let mut layouts: Vec<Layout> = self.columns.iter().map(|it| Layout::natural(it, rows, output.width)).collect();
        squeeze(&mut layouts, output.width);
        let mut line = String::new();
        let mut write_line = |cells: &mut dyn Iterator<Item = Cell<'a>>| {
            line.clear();
            for (cell, layout) in cells.zip(&mut layouts).filter(|(_, layout)| layout.width > 0) {
                layout.append(cell, &mut line);
            }
            writeln!(output.out, "{}", line.trim_end())
        };
        write_line(&mut self.columns.iter().map(|column| Cell::text(column.heading.clone())))?;
        rows.iter().try_for_each(|row| write_line(&mut self.columns.iter().map(|column| (column.cell)(row))))
    }
}

struct Object<'t, 'a, R>(&'t Table<'a, R>, &'t R);

impl<R> Serialize for Object<'_, '_, R> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.columns.iter().map(|column| (&column.heading, (column.cell)(self.1))))
    }
}

struct Layout<'a> {
    width: usize,
    is_text: bool,
    /// How large a part of scarce room the column gets.
    claim: usize,
    /// What each [`Cell::Function`] became. Shortening is slow, and a name may fill thousands of rows.
    functions: FxHashMap<(String, &'a str, &'static str), String>,
}

impl<'a> Layout<'a> {
    fn natural<R>(column: &Column<'a, R>, rows: &[R], max_width: usize) -> Self {
        let (mut width, mut is_text, mut claim) = (measure_text_width(&column.heading), false, 1);
        let mut largest = f64::NEG_INFINITY;
        for cell in rows.iter().map(&column.cell) {
            // A number is no wider than a larger one, so few need to be spelled out here.
            let is_covered = cell.number().is_some_and(|number| (0.0..=largest).contains(&number));
            if !is_covered && width < max_width {
                width = width.max(measure_text_width(&cell.fitted(usize::MAX)));
                largest = cell.number().map_or(largest, |number| number.max(largest));
            }
            is_text |= cell.is_text();
            if matches!(cell, Cell::Function(..)) {
                claim = 3;
            }
        }
        Layout { width: width.min(max_width), is_text, claim, functions: FxHashMap::default() }
    }

    /// Adds the cell, and the gap after it.
    fn append(&mut self, cell: Cell<'a>, line: &mut String) {
        let pad = |line: &mut String| {
            let text = cell.fitted(self.width);
            let spare = self.width.saturating_sub(measure_text_width(&text));
            let before = if self.is_text { 0 } else { spare };
            line.extend(iter::repeat_n(' ', before));
            line.push_str(&text);
            line.extend(iter::repeat_n(' ', spare - before + GAP));
        };
        let Cell::Function(before, name, after) = &cell else { return pad(line) };
        let padded = self.functions.entry((before.clone(), name, after)).or_default();
        if padded.is_empty() {
            pad(padded);
        }
        line.push_str(padded);
    }
}

/// Narrows the text columns, the widest for its claim first, and then drops numbers from the right.
fn squeeze(layouts: &mut [Layout], width: usize) {
    let used = |layouts: &[Layout]| layouts.iter().filter(|it| it.width > 0).map(|it| it.width + GAP).sum::<usize>();
    while used(layouts) > width + GAP {
        let flexible = layouts.iter_mut().filter(|it| it.is_text && it.width > MIN_TEXT_WIDTH * it.claim.min(2));
        if let Some(widest) = flexible.max_by_key(|layout| layout.width / layout.claim) {
            widest.width -= 1;
        } else if let Some(last) = layouts.iter_mut().filter(|it| !it.is_text && it.width > 0).skip(1).last() {
            last.width = 0;
        } else {
            break;
        }
    }
}
