//! Finds a CSV file's header and delimiter, skipping any title above them.

use std::io;
use std::sync::Once;

use super::lines::{LineReader, NumberedLine};
use crate::console;

/// An earlier one wins a tie. The comma is late because it is the likeliest to be part of a name.
const DELIMITERS: [u8; 4] = *b"\t;,|";
const LINES_SAMPLED: usize = 24;

/// Leaves `lines` at the header, and gives the delimiter.
pub fn find(lines: &mut LineReader, extension: &str, header_line: Option<usize>) -> io::Result<u8> {
    let declared = lines.peek(1)?.first().and_then(declared_delimiter);
    if declared.is_some() {
        lines.next()?;
    }
    let delimiters = declared.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    lines.skip_while(|line| LineShape::of(line, delimiters).filled == 0)?;
    let number = match header_line {
        Some(number) => number,
        None => below_title(lines.peek(LINES_SAMPLED)?, delimiters)?,
    };
    lines.skip_while(|line| line.number < number)?;
    let header = lines.peek(1)?.first().map(|line| LineShape::of(line, delimiters));
    if header.is_none() && header_line.is_some() {
        return Err(io::Error::other(format!("the file ends before --header-line {number}")));
    }
    let usual = declared.unwrap_or(if extension == "tsv" { b'\t' } else { b',' });
    Ok(header.filter(|shape| shape.width > 1).map_or(usual, |shape| shape.delimiter))
}

/// Excel's `sep=;`.
fn declared_delimiter(line: &NumberedLine) -> Option<u8> {
    let text = str::from_utf8(&line.bytes).ok()?.trim_end_matches(['\r', '\n']).trim_matches('"');
    match text.to_ascii_lowercase().strip_prefix("sep=")?.as_bytes() {
        [delimiter] => Some(*delimiter),
        _ => None,
    }
}

/// The number of the header's line. One-cell lines above a wider table count as a title if they end
/// with a blank line or a `#` comment. Otherwise the file may really have one column, so this fails
/// and asks for `--header-line`.
fn below_title(sample: &[NumberedLine], delimiters: &[u8]) -> io::Result<usize> {
    let shapes: Vec<_> = sample.iter().map(|line| LineShape::of(line, delimiters)).collect();
    let first = shapes.first().map_or(0, |shape| shape.number);
    let (above, table) = shapes.split_at(shapes.iter().take_while(|s| s.may_be_title).count());
    let (Some(last_above), Some(header)) = (above.last(), table.first()) else { return Ok(first) };
    let rows = sample.iter().skip(above.len() + 1).filter(|line| !line.is_blank());
    let fits = |row: &&NumberedLine| cells(row, header.delimiter).len() == header.width;
    if rows.clone().filter(fits).count() * 2 <= rows.count() {
        return Ok(first);
    }
    let number = header.number;
    let width = header.width;
    if last_above.filled > 0 && !last_above.is_comment {
        return Err(io::Error::other(format!(
            "line {first} has one cell, but line {number} has {width}; give --header-line {number} \
             if a title stands above the header, or else --header-line {first}"
        )));
    }
    // Print this only once, although a resumed batch reads its file twice.
    static NOTED: Once = Once::new();
    NOTED.call_once(|| {
        console::note(format_args!(
            "Taking line {number} for the header, and what is above it for a title."
        ))
    });
    Ok(number)
}

/// How a line splits into cells, with the delimiter that gives the most.
struct LineShape {
    number: usize,
    delimiter: u8,
    width: usize,
    filled: usize,
    is_comment: bool,
    may_be_title: bool,
}

impl LineShape {
    fn of(line: &NumberedLine, delimiters: &[u8]) -> Self {
        let splits = delimiters.iter().rev().map(|&delimiter| (delimiter, cells(line, delimiter)));
        let (delimiter, cells) = splits.max_by_key(|(_, cells)| cells.len()).unwrap_or_default();
        let is_comment = line.bytes.starts_with(b"# ");
        Self {
            number: line.number,
            delimiter,
            width: cells.len(),
            filled: cells.iter().filter(|filled| **filled).count(),
            is_comment,
            may_be_title: is_comment || !cells.iter().skip(1).any(|filled| *filled),
        }
    }
}

/// For each cell, whether there is anything in it.
fn cells(line: &NumberedLine, delimiter: u8) -> Vec<bool> {
    let mut reader = csv::ReaderBuilder::new().delimiter(delimiter).from_reader(&line.bytes[..]);
    let record = reader.byte_headers().into_iter().flatten();
    record.map(|cell| !cell.trim_ascii().is_empty()).collect()
}
