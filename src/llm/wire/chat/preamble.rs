//! Not parsing the same words again: a stream's chunks open alike, with an id, a time and a model.

const CHOICES: &str = r#""choices":"#;
/// Some servers change the time each second, and some change something in every chunk.
const MISSES_BETWEEN_TRIES: u32 = 16;

#[derive(Default)]
pub(super) struct Preamble {
    /// What an earlier chunk had before its choices, which has been parsed and taken in.
    known: Option<String>,
    misses: u32,
    shortened: String,
}

impl Preamble {
    /// `chunk` without the fields that repeat an earlier one's to the byte. `is_idle` tells whether
    /// a chunk with no choices is valid, and would change nothing if it came again.
    pub(super) fn strip<'a>(&'a mut self, chunk: &'a str, is_idle: fn(&str) -> bool) -> &'a str {
        let rest = self.known.as_ref().and_then(|known| chunk.strip_prefix(known));
        if let Some(rest) = rest.filter(|rest| rest.starts_with(CHOICES)) {
            self.shortened.clear();
            self.shortened.extend(["{", rest]);
            return &self.shortened;
        }
        if self.misses.is_multiple_of(MISSES_BETWEEN_TRIES)
            && let Some((opening, _)) = chunk.split_once(CHOICES)
            && is_idle(&[opening, CHOICES, "[]}"].concat())
        {
            self.known = Some(opening.into());
        }
        self.misses = self.misses.wrapping_add(1);
        chunk
    }
}
