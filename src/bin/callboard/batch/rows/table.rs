//! CSV records as rows: objects of text, keyed by the header.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io;
use std::num::NonZeroUsize;

use callboard::Value;

use super::lines::LineReader;
use super::records::{Record, Records};
use super::{Row, header, numbers};
use crate::args::{CsvArgs, DecimalMark};

const STRAY_QUOTE: &str = "a cell starts with a quote that is never closed";

pub struct CsvRows {
    records: Records,
    /// Empty for a column that has no name.
    names: Vec<String>,
    header_line: usize,
    /// The header has a space after each delimiter, so such spaces are not part of the cells.
    spaced: bool,
    /// `None` for a file with semicolons and no `--decimal`. Such files often come from countries
    /// that write 1200 as 1.200, so the mark cannot be assumed.
    decimal: Option<DecimalMark>,
}

impl CsvRows {
    pub fn open(mut lines: LineReader, extension: &str, csv: CsvArgs) -> io::Result<Self> {
        let delimiter =
            header::find(&mut lines, extension, csv.header_line.map(NonZeroUsize::get))?;
        let mut table = Self {
            records: Records::new(lines, delimiter),
            names: Vec::new(),
            header_line: 0,
            spaced: false,
            decimal: csv.decimal.or((delimiter != b';').then_some(DecimalMark::Point)),
        };
        if let Some(header) = table.records.next(usize::MAX)? {
            let line = *header.lines.start();
            let bad = |problem| io::Error::other(format!("the header on line {line}: {problem}"));
            table.names = table.read_names(&header).map_err(bad)?;
            table.header_line = line;
            table.spaced = table.names.len() > 1 && header.is_spaced;
        }
        Ok(table)
    }

    pub fn delimiter(&self) -> u8 {
        self.records.delimiter
    }

    /// The columns as rows have them, up to the last that has a name.
    pub fn columns(&self) -> Vec<String> {
        let count = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        self.names.iter().zip(1..=count).map(|(name, place)| column_name(name, place)).collect()
    }

    pub fn next(&mut self) -> io::Result<Option<Row>> {
        let Some(record) = self.records.next(self.names.len())? else { return Ok(None) };
        let (input, as_read) = match self.decimal {
            Some(DecimalMark::Comma) => {
                (self.object(numbers::with_point), Some(self.object(|cell| cell)))
            }
            _ => (self.object(|cell| cell), None),
        };
        let fault = self.check_row(&record).err().map(|fault| match record.lines.end() {
            last if last > record.lines.start() => format!("{fault} (it runs on to line {last})"),
            _ => fault,
        });
        Ok(Some(Row { as_read, fault, ..Row::on_line(*record.lines.start(), input.into()) }))
    }

    fn object(&self, rewrite: fn(Cow<'_, str>) -> Cow<'_, str>) -> Value {
        let cells = self.records.cells.iter();
        let cells = cells.map(|cell| if self.spaced { cell.trim_ascii_start() } else { cell });
        let names = self.names.iter().map(String::as_str).chain(std::iter::repeat(""));
        let columns = names.zip(cells.map(Cow::Borrowed).map(rewrite)).zip(1..);
        let columns =
            columns.filter(|((name, cell), _)| !name.is_empty() || !cell.trim().is_empty());
        Value::from_iter(columns.map(|((name, cell), place)| (column_name(name, place), cell)))
    }

    fn read_names(&self, header: &Record) -> Result<Vec<String>, String> {
        if header.has_stray_quote {
            return Err(STRAY_QUOTE.into());
        }
        let names = Vec::from_iter(self.records.cells.iter().map(|name| name.trim().to_owned()));
        let mut seen = HashSet::new();
        match names.iter().zip(1..).find(|(name, place)| !seen.insert(column_name(name, *place))) {
            Some((name, _)) => Err(format!("two columns are called '{name}'; rename one")),
            None => Ok(names),
        }
    }

    /// Refuses a row whose cells do not line up with the header, since they could land under the
    /// wrong names.
    fn check_row(&self, record: &Record) -> Result<(), String> {
        if record.has_stray_quote {
            return Err(STRAY_QUOTE.into());
        }
        let cells = &self.records.cells;
        let columns = self.names.len();
        let advice = if !cells.iter().skip(columns).all(|cell| cell.trim_ascii().is_empty()) {
            "quote any cell that holds the delimiter, or give --header-line if that line is a title"
        } else if !self.names.iter().skip(cells.len()).all(String::is_empty) {
            "write a delimiter for each empty cell"
        } else {
            return self.check_numbers();
        };
        let cells = crate::format::count(cells.len() as u64, "cell");
        let line = self.header_line;
        Err(format!("the row has {cells}, but the header on line {line} has {columns}; {advice}"))
    }

    fn check_numbers(&self) -> Result<(), String> {
        let is_in_doubt = |cell: &&str| self.decimal.is_none() && numbers::is_ambiguous(cell);
        match self.records.cells.iter().find(is_in_doubt) {
            Some(cell) => Err(format!(
                "the point in '{}' may mark thousands; give --decimal comma if so, or else --decimal point",
                cell.trim()
            )),
            None => Ok(()),
        }
    }
}

fn column_name(name: &str, place: usize) -> String {
    if name.is_empty() { format!("column{place}") } else { name.into() }
}
