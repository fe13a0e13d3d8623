//! Tool names as a provider will take them, and the way back.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::digest::Digest;
use super::wire::Format;

/// Leaves room for a prefix and a fingerprint within the tightest limit, 64.
const LONGEST_STEM: usize = 50;

/// The renamed tools of one tool list.
///
/// A stand-in is derived from the name alone, so history agrees with any later tool list. Only
/// when a stand-in is already taken does the list matter.
#[derive(Debug, Default)]
pub(super) struct Names {
    real: HashMap<String, String>,
    displaced: HashMap<String, String>,
}

impl Names {
    pub(super) fn new<'a>(format: Format, names: impl Iterator<Item = &'a str>) -> Self {
        let (kept, renamed): (Vec<_>, Vec<_>) = names.partition(|name| allows(format, name));
        let kept: HashSet<&str> = kept.into_iter().collect();
        let mut table = Self::default();
        for name in renamed {
            let mut digest = Digest::of(name);
            let mut wire = stand_in(name, digest);
            while kept.contains(wire.as_str()) || table.real.contains_key(&wire) {
                digest = digest.and(name);
                wire = stand_in(name, digest);
                table.displaced.insert(name.into(), wire.clone());
            }
            table.real.insert(wire, name.into());
        }
        table
    }

    pub(super) fn on_wire<'a>(&'a self, format: Format, name: &'a str) -> Cow<'a, str> {
        self.displaced.get(name).map_or_else(|| spell(format, name), Cow::from)
    }

    pub(super) fn real(&self, wire: String) -> String {
        self.real.get(&wire).cloned().unwrap_or(wire)
    }

    /// Whether every name is spelled as it would be under any other tool list.
    pub(super) fn are_usual(&self) -> bool {
        self.displaced.is_empty()
    }
}

/// `name` itself where the format allows it, or else its usual stand-in.
pub(super) fn spell(format: Format, name: &str) -> Cow<'_, str> {
    if allows(format, name) { name.into() } else { stand_in(name, Digest::of(name)).into() }
}

fn allows(format: Format, name: &str) -> bool {
    let fits = |longest| (1..=longest).contains(&name.len()) && name.chars().all(is_plain);
    match format {
        // Some of the vendors behind this format refuse a leading digit or dash.
        Format::Chat => fits(64) && starts_well(name),
        Format::Responses => fits(64),
        Format::Anthropic => fits(128),
        Format::Ollama => true,
    }
}

fn stand_in(name: &str, digest: Digest) -> String {
    let plain = |c| if is_plain(c) { c } else { '_' };
    let stem: String = name.chars().take(LONGEST_STEM).map(plain).collect();
    let prefix = if starts_well(name) { "" } else { "t_" };
    format!("{prefix}{stem}_{}", digest.short())
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn starts_well(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
}
