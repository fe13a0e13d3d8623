//! Finds a CSV file's header and delimiter, skipping any title above them.

use std::io;
use std::sync::Once;

use super::lines::{LineReader, NumberedLine};
use super::quotes::without_spaces_before_quotes;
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

/// The number of the header's line. Short lines above a wider table count as a title if they end
/// with a blank line or a `#` comment. Otherwise the first of them may really be the header, so this
/// fails and asks for `--header-line`.
fn below_title(sample: &[NumberedLine], delimiters: &[u8]) -> io::Result<usize> {
    let shapes: Vec<_> = sample.iter().map(|line| LineShape::of(line, delimiters)).collect();
    let first = shapes.first().map_or(0, |shape| shape.number);
    let short = shapes.iter().take_while(|shape| shape.may_be_title).count();
    let above = (short + 1..shapes.len()).find(|&at| heads_a_fuller_table(at, &shapes, sample));
    let (above, table) = shapes.split_at(above.unwrap_or(short));
    let (Some(last_above), Some(header)) = (above.last(), table.first()) else { return Ok(first) };
    if !holds_for_most(&sample[above.len() + 1..], |row| header.fits(row)) {
        return Ok(first);
    }
    let number = header.number;
    if last_above.filled > 0 && !last_above.is_comment {
        return Err(io::Error::other(format!(
            "line {first} looks like a title, and line {number} like the header; give \
             --header-line {number} if so, or else --header-line {first}"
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

/// Whether the line `at` has only names, and each line above has another delimiter, or fills fewer
/// cells than both it and most rows below.
fn heads_a_fuller_table(at: usize, shapes: &[LineShape], sample: &[NumberedLine]) -> bool {
    let (header, rows) = (&shapes[at], &sample[at + 1..]);
    let is_a_title = |above: &LineShape| {
        above.may_be_title
            || width(&sample[at], above.delimiter) == 1
            || above.is_outdone_by(&sample[at])
                && holds_for_most(rows, |row| above.is_outdone_by(row))
    };
    header.has_only_names
        && !header.may_be_title
        && shapes[..at].iter().all(is_a_title)
        && holds_for_most(rows, |row| header.fits(row))
}

/// Whether `test` holds for more than half of the lines that are not blank.
pub fn holds_for_most(lines: &[NumberedLine], test: impl Fn(&NumberedLine) -> bool) -> bool {
    let lines = lines.iter().filter(|line| !line.is_blank());
    lines.clone().filter(|line| test(line)).count() * 2 > lines.count()
}

/// How a line splits into cells, with the delimiter that gives the most.
struct LineShape {
    number: usize,
    delimiter: u8,
    width: usize,
    filled: usize,
    /// A header may leave its first column without a name, as pandas does.
    filled_after_first: usize,
    has_only_names: bool,
    is_comment: bool,
    /// Whatever stands below it: it has one cell, or is a comment or a label such as `Report:,May`.
    may_be_title: bool,
}

impl LineShape {
    fn of(line: &NumberedLine, delimiters: &[u8]) -> Self {
        let splits = delimiters.iter().rev().map(|&delimiter| (delimiter, cells(line, delimiter)));
        let (delimiter, cells) = splits.max_by_key(|(_, cells)| cells.len()).unwrap_or_default();
        let is_comment = line.bytes.starts_with(b"# ");
        let is_a_label =
            matches!(&cells[..], [label, text, ..] if label.ends_with(':') && !text.ends_with(':'));
        let filled_after_first = filled(cells.iter().skip(1));
        Self {
            number: line.number,
            delimiter,
            width: cells.len(),
            filled: filled(cells.iter()),
            filled_after_first,
            has_only_names: cells
                .iter()
                .all(|cell| cell.is_empty() || cell.contains(char::is_alphabetic)),
            is_comment,
            may_be_title: is_comment || is_a_label || filled_after_first == 0,
        }
    }

    fn fits(&self, row: &NumberedLine) -> bool {
        width(row, self.delimiter) == self.width
    }

    /// Whether this line could not name all the cells of `row`.
    fn is_outdone_by(&self, row: &NumberedLine) -> bool {
        filled(cells(row, self.delimiter).iter().skip(1)) > self.filled_after_first
    }
}

pub fn width(line: &NumberedLine, delimiter: u8) -> usize {
    cells(line, delimiter).len()
}

fn filled<'a>(cells: impl Iterator<Item = &'a String>) -> usize {
    cells.filter(|cell| !cell.is_empty()).count()
}

/// Trimmed.
fn cells(line: &NumberedLine, delimiter: u8) -> Vec<String> {
    let text = without_spaces_before_quotes(&line.bytes, delimiter);
    let mut reader = csv::ReaderBuilder::new().delimiter(delimiter).from_reader(&text[..]);
    let record = reader.byte_headers().into_iter().flatten();
    record.map(|cell| String::from_utf8_lossy(cell.trim_ascii()).into()).collect()
}
