//! Saves parsing the same fields again. Every chunk of a stream starts with the same id, time and
//! model, so that prefix is cut off once it has been seen.

const CHOICES: &str = r#""choices":"#;
/// How often to try learning a new prefix while chunks do not match. Some servers change the time
/// each second, and some change something in every chunk.
const MISSES_BETWEEN_TRIES: u32 = 16;

#[derive(Default)]
pub(super) struct PrefixCache {
    /// The text before `"choices"` in an earlier chunk, which has already been parsed.
    known: Option<String>,
    misses: u32,
    shortened: String,
}

impl PrefixCache {
    /// Returns `chunk` without its prefix, if that is exactly the known one. A prefix is learnt
    /// only if `is_idle` says that, as a chunk with no choices, it is valid and has no effect when
    /// repeated.
    pub(super) fn strip<'a>(&'a mut self, chunk: &'a str, is_idle: fn(&str) -> bool) -> &'a str {
        let rest = self.known.as_ref().and_then(|known| chunk.strip_prefix(known));
        if let Some(rest) = rest.filter(|rest| rest.starts_with(CHOICES)) {
            self.shortened.clear();
            self.shortened.extend(["{", rest]);
            return &self.shortened;
        }
        if self.misses.is_multiple_of(MISSES_BETWEEN_TRIES)
            && let Some((prefix, _)) = chunk.split_once(CHOICES)
            && is_idle(&[prefix, CHOICES, "[]}"].concat())
        {
            self.known = Some(prefix.into());
        }
        self.misses = self.misses.wrapping_add(1);
        chunk
    }
}
