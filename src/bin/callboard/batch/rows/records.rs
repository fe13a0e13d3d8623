//! The records of a CSV file. The parser lets a quote run on to any later quote, so this decides
//! which lines make a record before the parser sees them.

use std::collections::VecDeque;
use std::io;
use std::ops::RangeInclusive;
use std::sync::Once;

use csv::{ReaderBuilder, StringRecord, Terminator};

use super::header;
use super::lines::{LineReader, NumberedLine};
use super::quotes::{Quotes, without_spaces_before_quotes};
use crate::console;
use crate::input::too_large;

pub struct Records {
    lines: LineReader,
    pub delimiter: u8,
    /// It is given one whole record at a time.
    parser: csv::Reader<VecDeque<u8>>,
    /// Those of the record that was read last.
    pub cells: StringRecord,
}

pub struct Record {
    pub lines: RangeInclusive<usize>,
    /// A cell starts with a quote that nothing closes as it should.
    pub has_stray_quote: bool,
    /// A space follows each delimiter.
    pub is_spaced: bool,
}

impl Records {
    pub fn new(lines: LineReader, delimiter: u8) -> Self {
        let parser = ReaderBuilder::new()
            .delimiter(delimiter)
            .terminator(Terminator::Any(b'\n'))
            .has_headers(false)
            .flexible(true)
            .from_reader(VecDeque::new());
        Self { lines, delimiter, parser, cells: StringRecord::new() }
    }

    /// Moves to the next record that has anything in it, in a table of `width` columns.
    pub fn next(&mut self, width: usize) -> io::Result<Option<Record>> {
        loop {
            self.lines.skip_while(NumberedLine::is_blank)?;
            let (mut lines, quotes) = self.gather(width)?;
            let Some(first) = lines.first().map(|line| line.number) else { return Ok(None) };
            let may_hide_rows = self.may_hide_rows(&lines, width);
            let has_stray_quote = quotes.is_open()
                || quotes.has_gone_astray
                || may_hide_rows && self.count_up(&lines);
            let mut is_open = quotes.is_open();
            let is_a_row = |line: &NumberedLine| header::width(line, self.delimiter) == width;
            if has_stray_quote && header::holds_for_most(&lines[1..], is_a_row) {
                self.lines.put_back(lines.split_off(1));
                is_open = true;
            } else if !has_stray_quote && may_hide_rows {
                note_hidden_rows(first);
            }
            self.parse(&lines, is_open)?;
            if has_stray_quote || !self.cells.iter().all(|cell| cell.trim_ascii().is_empty()) {
                let lines = first..=first + lines.len() - 1;
                return Ok(Some(Record {
                    lines,
                    has_stray_quote,
                    is_spaced: !quotes.has_unspaced_cell,
                }));
            }
        }
    }

    /// Takes lines until no quote is open, or the open one proves to be stray.
    fn gather(&mut self, width: usize) -> io::Result<(Vec<NumberedLine>, Quotes)> {
        let (mut lines, mut quotes, mut length) = (Vec::new(), Quotes::default(), 0);
        while let Some(line) = self.lines.next()? {
            length += line.bytes.len();
            if length > self.lines.limit {
                let (start, size) = (line.number - lines.len(), too_large(self.lines.limit));
                return Err(io::Error::other(format!("the row on line {start} is {size}")));
            }
            quotes.read(without_ending(&line.bytes), self.delimiter);
            if quotes.has_bare_line_feed {
                return Err(io::Error::other(format!(
                    "line {} has a line feed, but the first line ends in a carriage return alone; \
                     save the file with one kind of line ending",
                    line.number
                )));
            }
            lines.push(line);
            let is_far_too_wide = quotes.delimiters > width.saturating_mul(2);
            if !quotes.is_open() || quotes.has_gone_astray || is_far_too_wide {
                break;
            }
        }
        Ok((lines, quotes))
    }

    fn parse(&mut self, lines: &[NumberedLine], is_open: bool) -> io::Result<()> {
        let record = Vec::from_iter(lines.iter().flat_map(|line| &line.bytes).copied());
        let last_ending =
            lines.last().map_or(0, |it| it.bytes.len() - without_ending(&it.bytes).len());
        let text = self.parser.get_mut();
        text.extend(without_spaces_before_quotes(
            &record[..record.len() - last_ending],
            self.delimiter,
        ));
        text.extend(if is_open { "\"\n" } else { "\n" }.as_bytes());
        self.parser.read_record(&mut self.cells)?;
        Ok(())
    }

    /// Two stray quotes can make a valid cell of the rows between them.
    fn may_hide_rows(&self, lines: &[NumberedLine], width: usize) -> bool {
        let delimiters =
            |line: &NumberedLine| line.bytes.iter().filter(|byte| **byte == self.delimiter).count();
        lines.len() > 1 && width > 1 && lines.iter().all(|line| delimiters(line) == width - 1)
    }

    /// Whether the lines start with 7, 8, 9 or the like, as rows do and the lines of one cell do not.
    fn count_up(&self, lines: &[NumberedLine]) -> bool {
        let id = |line: &NumberedLine| {
            let first_cell = line.bytes.split(|byte| *byte == self.delimiter).next()?;
            str::from_utf8(first_cell).ok()?.parse::<u64>().ok()
        };
        let ids = Vec::from_iter(lines.iter().map(id));
        ids.windows(2)
            .all(|pair| matches!(pair, [Some(id), Some(next)] if id.checked_add(1) == Some(*next)))
    }
}

fn note_hidden_rows(line: usize) {
    static NOTED: Once = Once::new();
    NOTED.call_once(|| {
        console::note(format_args!(
            "warning: a quoted cell on line {line} goes on over lines that look like rows; if they \
             are, remove the stray quotes"
        ))
    });
}

fn without_ending(line: &[u8]) -> &[u8] {
    let ending = line.iter().rev().take_while(|byte| b"\r\n".contains(byte)).count();
    &line[..line.len() - ending]
}
