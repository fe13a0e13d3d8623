//! JSON rows: one to a line, or the items of an array.

use std::io;

use callboard::{Payload, Value};

use super::Row;
use super::lines::{LineReader, NumberedLine};
use crate::input::too_large;

pub fn next_line(lines: &mut LineReader) -> io::Result<Option<Row>> {
    lines.skip_while(NumberedLine::is_blank)?;
    Ok(lines.next()?.map(|line| row_of(&line, lines.limit)))
}

fn row_of(line: &NumberedLine, limit: usize) -> Row {
    let bad =
        |input: Value, fault| Row { fault: Some(fault), ..Row::on_line(line.number, input.into()) };
    if line.too_long {
        return bad(Value::Null, too_large(limit));
    }
    let text = String::from_utf8_lossy(&line.bytes);
    // Files that were joined with `cat` have a byte-order mark at the start of each.
    match Payload::from_json(text.trim_start_matches('\u{feff}').trim_end().as_bytes()) {
        Ok(input) => Row::on_line(line.number, input),
        Err(error) => {
            bad(text.trim().into(), format!("not valid JSON: {error}").replace("line 1 ", ""))
        }
    }
}

/// Cuts an array at its own commas. Each item is parsed alone, so that a mistake costs one row and
/// the array need not fit in memory.
pub struct ArrayItems {
    lines: LineReader,
    /// The line being read, of which `taken` bytes are done.
    line: Vec<u8>,
    taken: usize,
    number: usize,
    /// How many lists and objects are open, with the array itself.
    depth: usize,
    in_string: bool,
    is_escaped: bool,
    has_ended: bool,
    count: usize,
}

impl ArrayItems {
    pub fn new(lines: LineReader) -> Self {
        Self {
            lines,
            line: Vec::new(),
            taken: 0,
            number: 0,
            depth: 0,
            in_string: false,
            is_escaped: false,
            has_ended: false,
            count: 0,
        }
    }

    pub fn next(&mut self) -> io::Result<Option<Row>> {
        let mut item = NumberedLine { number: 0, bytes: Vec::new(), too_long: false };
        while let Some(byte) = self.next_byte()? {
            let has_begun = !item.bytes.is_empty();
            if byte.is_ascii_whitespace() && !has_begun {
                continue;
            }
            if self.has_ended {
                let line = self.number;
                return Err(io::Error::other(format!("line {line} has text after the JSON array")));
            }
            if self.is_in_an_item(byte) {
                item.number = if has_begun { item.number } else { self.number };
                item.too_long |= item.bytes.len() >= self.lines.limit;
                item.bytes.extend((!item.too_long).then_some(byte));
            } else if has_begun {
                self.count += 1;
                let place = format!("item {} (line {})", self.count, item.number);
                return Ok(Some(Row { place, ..row_of(&item, self.lines.limit) }));
            }
        }
        match self.has_ended {
            true => Ok(None),
            false => Err(io::Error::other(format!(
                "the JSON array is never closed; look for a missing bracket or quote after item {}",
                self.count
            ))),
        }
    }

    fn next_byte(&mut self) -> io::Result<Option<u8>> {
        if self.taken == self.line.len() {
            let Some(line) = self.lines.next()? else { return Ok(None) };
            if line.too_long {
                return Err(io::Error::other(format!(
                    "line {} is {}; put each item on a line with jq -c '.[]'",
                    line.number,
                    too_large(self.lines.limit)
                )));
            }
            (self.line, self.number, self.taken) = (line.bytes, line.number, 0);
        }
        self.taken += 1;
        Ok(self.line.get(self.taken - 1).copied())
    }

    /// Takes in the next byte. It is part of an item unless it is a bracket or comma of the array.
    fn is_in_an_item(&mut self, byte: u8) -> bool {
        match byte {
            _ if std::mem::take(&mut self.is_escaped) => {}
            b'"' => self.in_string = !self.in_string,
            // No string holds a line break, so a stray quote misleads for one line only.
            b'\n' => self.in_string = false,
            _ if self.in_string => self.is_escaped = byte == b'\\',
            b'[' | b'{' => {
                self.depth += 1;
                return self.depth > 1;
            }
            b']' | b'}' => {
                self.depth = self.depth.saturating_sub(1);
                self.has_ended = self.depth == 0;
                return !self.has_ended;
            }
            b',' => return self.depth > 1,
            _ => {}
        }
        true
    }
}
