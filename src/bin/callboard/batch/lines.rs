//! Reads a file as numbered lines, with a limit on the length of each.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};

use crate::input::utf8_body;

pub struct NumberedLine {
    /// Counted from 1.
    pub number: usize,
    /// The line, including its line ending. If it is too long, only its start.
    pub bytes: Vec<u8>,
    pub too_long: bool,
    /// The byte offset in the file at which the line ends.
    pub offset: u64,
}

impl NumberedLine {
    pub fn is_blank(&self) -> bool {
        !self.too_long && self.bytes.trim_ascii().is_empty()
    }
}

pub struct LineReader {
    source: BufReader<Box<dyn Read + Send>>,
    pub limit: usize,
    ahead: VecDeque<NumberedLine>,
    number: usize,
    offset: u64,
    /// The last line was too long, and the rest of it has yet to be skipped. That is put off
    /// because the line may never end.
    mid_line: bool,
}

impl LineReader {
    pub fn new(source: Box<dyn Read + Send>, limit: usize) -> Self {
        let source = BufReader::new(source);
        let ahead = VecDeque::new();
        Self { source, limit, ahead, number: 0, offset: 0, mid_line: false }
    }

    pub fn next(&mut self) -> io::Result<Option<NumberedLine>> {
        self.ahead.pop_front().map_or_else(|| self.read(), |line| Ok(Some(line)))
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
            self.offset += self.source.skip_until(b'\n')? as u64;
        }
        let mut bytes = Vec::new();
        let most = (self.limit as u64).saturating_add(1);
        let length = self.source.by_ref().take(most).read_until(b'\n', &mut bytes)?;
        if length == 0 {
            return Ok(None);
        }
        let too_long = length > self.limit && !bytes.ends_with(b"\n");
        self.mid_line = too_long;
        if self.number == 0 {
            bytes = utf8_body(&bytes).map_err(io::Error::other)?.into();
        }
        self.number += 1;
        self.offset += length as u64;
        Ok(Some(NumberedLine { number: self.number, bytes, too_long, offset: self.offset }))
    }
}
