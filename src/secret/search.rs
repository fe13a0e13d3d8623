//! Finding a secret in text, as it is or with any of its characters JSON-escaped or percent-encoded.
//!
//! Text is never decoded as a whole. An escaped secret has a first escape, and all before that is
//! literal. So the search stops only at a `\` or `%`, and looks closer only if the character that
//! it stands for is one of the secret's.

#[cfg(test)]
mod tests;

use std::ops::Range;

/// Escaped twice by a server, and once more by the JSON of a journal.
const MOST_LAYERS: u8 = 3;

/// A character and the text after it. `None` if the text ends before the character does.
type Reading<'t> = Option<(char, &'t str)>;

/// How far some text goes to spell a secret.
enum Match {
    /// With the number of bytes that it takes.
    Whole(usize),
    /// The text ends first.
    Cut,
    No,
}

/// Where `text` spells `secret`. The ranges are in no order, and may overlap.
pub(super) fn occurrences<'a>(
    text: &'a str,
    secret: &'a str,
) -> impl Iterator<Item = Range<usize>> + 'a {
    // `contains` is much the faster of the two when there is nothing to find.
    let literal = text.contains(secret).then(|| text.match_indices(secret)).into_iter().flatten();
    let escaped =
        may_hold_escaped(text, secret).then(|| candidates(text, secret, escapes(text, secret)));
    let escaped = escaped.into_iter().flatten().filter_map(|(start, escape, found)| match found {
        Match::Whole(length) => Some(start..escape + length),
        Match::Cut | Match::No => None,
    });
    literal.map(|(start, _)| start..start + secret.len()).chain(escaped)
}

/// The offset from which the end of `text` may be the beginning of `secret`.
pub(super) fn unfinished_start(text: &str, secret: &str) -> Option<usize> {
    let found = candidates(text, secret, escapes(text, secret).chain([text.len()]));
    found.filter(|(.., found)| matches!(found, Match::Cut)).map(|(start, ..)| start).min()
}

/// Rules out most text, JSON too, without stopping at each of its escapes.
fn may_hold_escaped(text: &str, secret: &str) -> bool {
    let has = |byte| memchr::memchr(byte, text.as_bytes()).is_some();
    let has_a_fitting_escape = || text.contains("\\/") || text.contains("\\u") || !is_plain(secret);
    has(b'%') || (has(b'\\') && has_a_fitting_escape()) || (has(b'+') && secret.contains(' '))
}

/// Whether JSON can have `secret` as it is.
fn is_plain(secret: &str) -> bool {
    !secret.contains(|c: char| c.is_control() || c == '"' || c == '\\')
}

/// The offsets of the escapes that may stand for a character of `secret`.
fn escapes<'a>(text: &'a str, secret: &'a str) -> impl Iterator<Item = usize> + 'a {
    let bytes = text.as_bytes();
    let plus = if secret.contains(' ') { b'+' } else { b'%' };
    let mut plain = None;
    memchr::memchr3_iter(b'\\', b'%', plus, bytes).filter(move |&at| {
        // Nearly all the escapes in JSON are these, and nearly no secret has a use for them.
        let is_usual = matches!(bytes[at..], [b'\\', b'"' | b'n' | b'r' | b't', ..]);
        let is_a_backslash = bytes[at..].starts_with(&[b'\\'; 1 << MOST_LAYERS]);
        if (is_usual || is_a_backslash) && *plain.get_or_insert_with(|| is_plain(secret)) {
            return false;
        }
        let fits = |(read, _)| secret.contains(read) || (read == '+' && plus == b'+');
        readings(&text[at..]).any(|reading| reading.is_none_or(fits))
    })
}

/// Tries each way in which one of `escapes` can be the first in `secret`. It gives the offsets of
/// the secret's start and of the escape, and how the text goes on from the escape.
fn candidates<'a>(
    text: &'a str,
    secret: &'a str,
    escapes: impl Iterator<Item = usize> + 'a,
) -> impl Iterator<Item = (usize, usize, Match)> + 'a {
    let first = secret.bytes().next().unwrap_or_default();
    escapes.flat_map(move |escape| {
        let earliest = (escape + 1).saturating_sub(secret.len()).min(escape);
        let starts = memchr::memchr_iter(first, &text.as_bytes()[earliest..escape]);
        starts.map(move |at| earliest + at).chain([escape]).filter_map(move |start| {
            let rest = secret.strip_prefix(text.get(start..escape)?)?;
            Some((start, escape, match_start(&text[escape..], rest)))
        })
    })
}

/// Matches the start of `text` against `wanted`. A `\` or `%` may be itself or begin an escape, so
/// every reading is followed.
fn match_start(text: &str, wanted: &str) -> Match {
    if text.is_empty() {
        return Match::Cut;
    }
    let mut rests = vec![text];
    let mut next: Vec<&str> = Vec::new();
    let mut is_cut = false;
    for wanted in wanted.chars() {
        for reading in rests.drain(..).flat_map(readings) {
            let Some((read, rest)) = reading else {
                is_cut = true;
                continue;
            };
            let fits = read == wanted || (read, wanted) == ('+', ' ');
            if fits && next.iter().all(|known| known.len() != rest.len()) {
                next.push(rest);
            }
        }
        if next.is_empty() {
            return if is_cut { Match::Cut } else { Match::No };
        }
        std::mem::swap(&mut rests, &mut next);
    }
    Match::Whole(rests.iter().map(|rest| text.len() - rest.len()).max().unwrap_or_default())
}

/// The first character of `text` as it is, and then with each further layer of escaping undone.
fn readings(text: &str) -> impl Iterator<Item = Reading<'_>> {
    let mut may_be_escaped = true;
    (0..=MOST_LAYERS).map_while(move |layers| {
        let reading = may_be_escaped.then(|| read(text, layers))?;
        may_be_escaped = matches!(reading, Some(('\\' | '%', _)));
        Some(reading)
    })
}

/// A `\` or `%` that begins no escape stands for itself.
fn read(text: &str, layers: u8) -> Reading<'_> {
    let Some(layers) = layers.checked_sub(1) else {
        let mut chars = text.chars();
        return Some((chars.next()?, chars.as_str()));
    };
    let (first, rest) = read(text, layers)?;
    let mut escape = Escape { rest, layers, is_cut: false };
    let decoded = match first {
        '\\' => escape.json(),
        '%' => escape.percent(),
        _ => None,
    };
    match decoded {
        Some(decoded) => Some((decoded, escape.rest)),
        None => (!escape.is_cut).then_some((first, rest)),
    }
}

/// What follows a `\` or `%`. Its own characters may be escaped, by up to `layers`.
struct Escape<'t> {
    rest: &'t str,
    layers: u8,
    is_cut: bool,
}

impl Escape<'_> {
    fn json(&mut self) -> Option<char> {
        match self.take()? {
            itself @ ('/' | '\\' | '"') => Some(itself),
            'b' => Some('\u{8}'),
            'f' => Some('\u{c}'),
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            'u' => self.utf16(),
            _ => None,
        }
    }

    fn utf16(&mut self) -> Option<char> {
        let first = self.hex(4)?;
        char::from_u32(first.into()).or_else(|| {
            self.skip("\\u")?;
            char::decode_utf16([first, self.hex(4)?]).next()?.ok()
        })
    }

    fn percent(&mut self) -> Option<char> {
        let mut bytes = [0; 4];
        bytes[0] = u8::try_from(self.hex(2)?).ok()?;
        let length = bytes[0].leading_ones().max(1) as usize;
        for byte in bytes.get_mut(1..length)? {
            self.skip("%")?;
            *byte = u8::try_from(self.hex(2)?).ok()?;
        }
        str::from_utf8(bytes.get(..length)?).ok()?.chars().next()
    }

    fn hex(&mut self, digits: usize) -> Option<u16> {
        let number =
            (0..digits).try_fold(0, |high, _| Some(high * 16 + self.take()?.to_digit(16)?));
        number?.try_into().ok()
    }

    fn skip(&mut self, expected: &str) -> Option<()> {
        expected.chars().all(|expected| self.take() == Some(expected)).then_some(())
    }

    fn take(&mut self) -> Option<char> {
        let reading = read(self.rest, self.layers);
        self.is_cut = reading.is_none();
        let (taken, rest) = reading?;
        self.rest = rest;
        Some(taken)
    }
}
