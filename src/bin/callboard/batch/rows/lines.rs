//! Reads a file as numbered lines of UTF-8, with a limit on the length of each.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Encoding, UTF_8};

use crate::encoding;

/// How much of the first line is looked at to tell what kind of file it is.
const START_BYTES: u64 = 64 << 10;

pub struct NumberedLine {
    /// Counted from 1.
    pub number: usize,
    /// The line, including its line ending. If it is too long, only its start.
    pub bytes: Vec<u8>,
    pub too_long: bool,
}

impl NumberedLine {
    pub fn is_blank(&self) -> bool {
        !self.too_long && self.bytes.trim_ascii().is_empty()
    }
}

pub struct LineReader {
    source: Box<dyn BufRead + Send>,
    encoding: &'static Encoding,
    pub limit: usize,
    /// The byte that ends a line. Excel's "CSV (Macintosh)" has a carriage return alone.
    ending: u8,
    ahead: VecDeque<NumberedLine>,
    number: usize,
    /// The last line was too long, and the rest of it has yet to be skipped. That is put off
    /// because the line may never end.
    mid_line: bool,
}

impl LineReader {
    /// Fails if the start of `source` shows that it is not text.
    pub fn new(
        source: Box<dyn Read + Send>,
        encoding: Option<&'static Encoding>,
        limit: usize,
    ) -> io::Result<Self> {
        let mut rest = BufReader::new(encoding::decoded(source, encoding));
        let mut start = Vec::new();
        rest.by_ref().take(START_BYTES).read_until(b'\n', &mut start)?;
        if let Some(problem) = other_than_text(&start) {
            return Err(io::Error::other(problem));
        }
        let first_ending = start.iter().skip_while(|byte| !b"\r\n".contains(byte));
        let ending = match first_ending.copied().find(|byte| *byte != b'\r') {
            None | Some(b'\n') => b'\n',
            Some(_) => b'\r',
        };
        let source = Box::new(Cursor::new(start).chain(rest));
        let (encoding, ahead) = (encoding.unwrap_or(UTF_8), VecDeque::new());
        Ok(Self { source, encoding, limit, ending, ahead, number: 0, mid_line: false })
    }

    pub fn next(&mut self) -> io::Result<Option<NumberedLine>> {
        self.ahead.pop_front().map_or_else(|| self.read(), |line| Ok(Some(line)))
    }

    /// Has `lines` read again.
    pub fn put_back(&mut self, lines: Vec<NumberedLine>) {
        lines.into_iter().rev().for_each(|line| self.ahead.push_front(line));
    }

    /// Returns up to `count` of the next lines without consuming them. It stops after one that is
    /// too long.
    pub fn peek(&mut self, count: usize) -> io::Result<&[NumberedLine]> {
        while self.ahead.len() < count && !self.ahead.back().is_some_and(|line| line.too_long) {
            let Some(line) = self.read()? else { break };
            self.ahead.push_back(line);
        }
        let count = count.min(self.ahead.len());
        Ok(&self.ahead.make_contiguous()[..count])
    }

    pub fn skip_while(&mut self, unwanted: impl Fn(&NumberedLine) -> bool) -> io::Result<()> {
        while self.peek(1)?.first().is_some_and(&unwanted) {
            self.ahead.pop_front();
        }
        Ok(())
    }

    fn read(&mut self) -> io::Result<Option<NumberedLine>> {
        if std::mem::take(&mut self.mid_line) {
            self.source.skip_until(self.ending)?;
        }
        let mut bytes = Vec::new();
        let most = (self.limit as u64).saturating_add(1);
        (&mut self.source).take(most).read_until(self.ending, &mut bytes)?;
        let Some(&last) = bytes.last() else { return Ok(None) };
        let too_long = bytes.len() > self.limit && last != self.ending;
        self.mid_line = too_long;
        self.number += 1;
        if !too_long {
            self.check_text(&bytes)?;
        }
        Ok(Some(NumberedLine { number: self.number, bytes, too_long }))
    }

    fn check_text(&self, line: &[u8]) -> io::Result<()> {
        // A decoder puts this character where the bytes make no sense in its encoding.
        let is_intact = |text: &str| self.encoding == UTF_8 || !text.contains('\u{fffd}');
        if str::from_utf8(line).is_ok_and(is_intact) {
            return Ok(());
        }
        let (number, name) = (self.number, self.encoding.name());
        Err(io::Error::other(format!("line {number} is not {name} text; {}", encoding::NAME_IT)))
    }
}

/// What to do with a file that starts in this way, if it is not text.
fn other_than_text(start: &[u8]) -> Option<&'static str> {
    Some(match start {
        [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..] => {
            "this is a spreadsheet or an archive; save it as CSV, or unpack it into a folder"
        }
        [0x1F, 0x8B, ..] => "the file is compressed; unpack it, or pipe it to --each -",
        [b'%', b'P', b'D', b'F', ..] | [0x89, b'P', b'N', b'G', ..] | [0xFF, 0xD8, 0xFF, ..] => {
            "this is a PDF or an image, not rows; give it to --attach, or its folder to --each"
        }
        _ if start.iter().take(16).any(|byte| *byte == 0) => {
            "the file is not UTF-8 text; if it is UTF-16, give --encoding utf-16le or utf-16be"
        }
        _ => return None,
    })
}
