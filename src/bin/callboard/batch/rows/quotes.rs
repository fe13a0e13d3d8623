//! Follows the quotes of a CSV record, as the parser will.

#[derive(Default)]
pub struct Quotes {
    place: Place,
    pub delimiters: usize,
    /// The quoted cell began on an earlier line.
    spans_lines: bool,
    /// Such a cell has met a single quote that is not its end.
    pub has_gone_astray: bool,
    /// Some delimiter has no space after it.
    pub has_unspaced_cell: bool,
    /// A line has one within it and outside quotes, where the parser would end the record.
    pub has_bare_line_feed: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    CellStart,
    Unquoted,
    Quoted,
    AfterQuote,
}

impl Place {
    fn after(self, byte: u8, delimiter: u8) -> Self {
        match (self, byte) {
            (Self::Quoted, b'"') => Self::AfterQuote,
            (Self::Quoted, _) | (Self::CellStart | Self::AfterQuote, b'"') => Self::Quoted,
            (Self::CellStart, b' ' | b'\n') => Self::CellStart,
            _ if byte == delimiter => Self::CellStart,
            _ => Self::Unquoted,
        }
    }
}

impl Quotes {
    pub fn is_open(&self) -> bool {
        self.place == Place::Quoted
    }

    /// `line` has no ending.
    pub fn read(&mut self, line: &[u8], delimiter: u8) {
        self.spans_lines = self.is_open();
        for (at, &byte) in line.iter().enumerate() {
            // One at the start is the rest of a CRLF, and the parser skips it.
            self.has_bare_line_feed |= byte == b'\n' && at > 0 && !self.is_open();
            self.place = self.place.after(byte, delimiter);
            match self.place {
                Place::CellStart if byte == delimiter => {
                    self.delimiters += 1;
                    self.spans_lines = false;
                    self.has_unspaced_cell |= line.get(at + 1) != Some(&b' ');
                }
                // Spaces after a closing quote are common, and text is not.
                Place::Unquoted => self.has_gone_astray |= self.spans_lines && byte != b' ',
                _ => {}
            }
        }
    }
}

/// People type `1, "a, b"`, where the parser would take the quotes for text.
pub fn without_spaces_before_quotes(record: &[u8], delimiter: u8) -> Vec<u8> {
    let mut kept = Vec::with_capacity(record.len());
    let mut place = Place::CellStart;
    for &byte in record {
        if (place, byte) == (Place::CellStart, b'"') {
            while kept.pop_if(|last| *last == b' ').is_some() {}
        }
        kept.push(byte);
        place = place.after(byte, delimiter);
    }
    kept
}
