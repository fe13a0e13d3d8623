//! CSV records as rows: objects of text, keyed by the header.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::{self, Cursor, Read};
use std::num::NonZeroUsize;

use callboard::{Payload, Value};
use csv::{ByteRecord, ReaderBuilder};

use super::lines::LineReader;
use super::rows::{NOT_UTF8, Row};
use super::{header, numbers};
use crate::args::{CsvArgs, DecimalMark};
use crate::input::too_large;

const OPEN_QUOTE: &str = "a quote is never closed, so the rest of the file is part of this row";

pub struct CsvRows {
    reader: csv::Reader<LineTracker>,
    record: ByteRecord,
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
        let tracker = LineTracker {
            lines,
            line: Cursor::default(),
            start: None,
            length: 0,
            offset: 0,
            ended: false,
        };
        let reader = ReaderBuilder::new()
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true)
            .from_reader(tracker);
        let mut table = Self {
            reader,
            record: ByteRecord::new(),
            names: Vec::new(),
            header_line: 0,
            spaced: false,
            decimal: csv.decimal.or((delimiter != b';').then_some(DecimalMark::Point)),
        };
        if let Some(line) = table.read_record()? {
            let bad = |problem| io::Error::other(format!("the header on line {line}: {problem}"));
            table.names = table.read_names().map_err(bad)?;
            table.header_line = line;
            let mut later_names = table.record.iter().skip(1);
            table.spaced = table.names.len() > 1 && later_names.all(|name| name.starts_with(b" "));
        }
        Ok(table)
    }

    pub fn next(&mut self) -> io::Result<Option<Row>> {
        let Some(line) = self.read_record()? else { return Ok(None) };
        let (input, as_read) = match self.decimal {
            Some(DecimalMark::Comma) => {
                (self.object(numbers::with_point), Some(self.object(|cell| cell)))
            }
            _ => (self.object(|cell| cell), None),
        };
        let offset = self.reader.get_ref().offset;
        let fault = self.check_row().err();
        Ok(Some(Row { line, offset, input: Payload::from(input), as_read, fault, _memory: None }))
    }

    fn object(&self, rewrite: fn(Cow<'_, str>) -> Cow<'_, str>) -> Value {
        let cells = self.record.iter().map(|c| if self.spaced { c.trim_ascii_start() } else { c });
        let names = self.names.iter().map(String::as_str).chain(std::iter::repeat(""));
        let columns = names.zip(cells.map(String::from_utf8_lossy).map(rewrite)).zip(1..);
        Value::from_iter(columns.filter_map(|((name, cell), place)| match name {
            "" => (!cell.trim().is_empty()).then(|| (name_by_place(place), cell)),
            _ => Some((name.into(), cell)),
        }))
    }

    /// Moves to the next record that has anything in it, and gives the line on which it starts.
    fn read_record(&mut self) -> io::Result<Option<usize>> {
        loop {
            let tracker = self.reader.get_mut();
            let previous = tracker.start.take();
            tracker.length = 0;
            if !self.reader.read_byte_record(&mut self.record)? {
                return Ok(None);
            }
            if !self.record.iter().all(is_blank) {
                // A record after a lone carriage return is on the same line as the previous one.
                let start = &mut self.reader.get_mut().start;
                return Ok(Some(*start.get_or_insert(previous.unwrap_or_default())));
            }
        }
    }

    fn read_names(&self) -> Result<Vec<String>, String> {
        self.check_text()?;
        let names = self.record.iter().map(|name| String::from_utf8_lossy(name).trim().to_owned());
        let names = Vec::from_iter(names);
        let mut seen = HashSet::new();
        for (name, place) in names.iter().zip(1..) {
            if !seen.insert(if name.is_empty() { name_by_place(place) } else { name.clone() }) {
                return Err(format!("two columns are called '{name}'; rename one"));
            }
        }
        Ok(names)
    }

    fn check_text(&self) -> Result<(), String> {
        // Every line is given a line ending, so the parser reaches the end of the file inside a
        // record only if a quote is open.
        if self.reader.get_ref().ended {
            return Err(OPEN_QUOTE.into());
        }
        let is_text = self.record.iter().all(|cell| str::from_utf8(cell).is_ok());
        is_text.then_some(()).ok_or_else(|| NOT_UTF8.into())
    }

    /// Refuses a row whose cells do not line up with the header, since they could land under the
    /// wrong names.
    fn check_row(&self) -> Result<(), String> {
        self.check_text()?;
        let cells = self.record.len();
        let columns = self.names.len();
        let advice = if !self.record.iter().skip(columns).all(is_blank) {
            "quote any cell that holds the delimiter, or give --header-line if that line is a title"
        } else if !self.names.iter().skip(cells).all(String::is_empty) {
            "write a delimiter for each empty cell"
        } else {
            return self.check_numbers();
        };
        let cells = crate::format::count(cells as u64, "cell");
        let line = self.header_line;
        Err(format!("the row has {cells}, but the header on line {line} has {columns}; {advice}"))
    }

    fn check_numbers(&self) -> Result<(), String> {
        let mut cells = self.record.iter().map(String::from_utf8_lossy);
        match self
            .decimal
            .is_none()
            .then(|| cells.find(|cell| numbers::is_ambiguous(cell)))
            .flatten()
        {
            Some(cell) => Err(format!(
                "the point in '{}' may mark thousands; give --decimal comma if so, or else --decimal point",
                cell.trim()
            )),
            None => Ok(()),
        }
    }
}

fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

fn name_by_place(place: usize) -> String {
    format!("column{place}")
}

/// Gives the CSV parser one line at a time, to track where each record starts and how long it is.
struct LineTracker {
    lines: LineReader,
    line: Cursor<Vec<u8>>,
    /// The first line of the record being read.
    start: Option<usize>,
    length: usize,
    offset: u64,
    ended: bool,
}

impl Read for LineTracker {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let read @ 1.. = self.line.read(buffer)? {
            return Ok(read);
        }
        let Some(mut line) = self.lines.next()? else {
            self.ended = true;
            return Ok(0);
        };
        self.start = self.start.or((!line.is_blank()).then_some(line.number));
        self.offset = line.offset;
        if let Some(start) = self.start {
            self.length += line.bytes.len();
            if self.length > self.lines.limit {
                let size = too_large(self.lines.limit);
                return Err(io::Error::other(format!("the row on line {start} is {size}")));
            }
        }
        if !line.bytes.ends_with(b"\n") {
            line.bytes.push(b'\n');
        }
        self.line = Cursor::new(line.bytes);
        self.line.read(buffer)
    }
}
