//! Maps tool names that a provider would refuse to aliases that it accepts, and back.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::digest::Digest;
use super::wire::Format;

/// Leaves room for a prefix and a fingerprint within the tightest limit, 64.
const LONGEST_STEM: usize = 50;

/// The aliases of one tool list.
///
/// An alias is derived from the name alone, so the calls in a history keep their names under any
/// later tool list. The list matters only if an alias collides with another tool's name or alias.
#[derive(Debug, Default)]
pub(super) struct ToolAliases {
    real: HashMap<String, String>,
    collided: HashMap<String, String>,
}

impl ToolAliases {
    pub(super) fn new<'a>(format: Format, names: impl Iterator<Item = &'a str>) -> Self {
        let (kept, renamed): (Vec<_>, Vec<_>) = names.partition(|name| allows(format, name));
        let kept: HashSet<&str> = kept.into_iter().collect();
        let mut table = Self::default();
        for name in renamed {
            let mut digest = Digest::of(name);
            let mut wire = alias(name, digest);
            while kept.contains(wire.as_str()) || table.real.contains_key(&wire) {
                digest = digest.and(name);
                wire = alias(name, digest);
                table.collided.insert(name.into(), wire.clone());
            }
            table.real.insert(wire, name.into());
        }
        table
    }

    pub(super) fn on_wire<'a>(&'a self, format: Format, name: &'a str) -> Cow<'a, str> {
        self.collided.get(name).map_or_else(|| spell(format, name), Cow::from)
    }

    pub(super) fn real(&self, wire: String) -> String {
        self.real.get(&wire).cloned().unwrap_or(wire)
    }

    /// Whether no alias had to be changed because of a collision.
    pub(super) fn has_no_collisions(&self) -> bool {
        self.collided.is_empty()
    }
}

/// `name` itself if the format allows it, and otherwise its default alias.
pub(super) fn spell(format: Format, name: &str) -> Cow<'_, str> {
    if allows(format, name) { name.into() } else { alias(name, Digest::of(name)).into() }
}

fn allows(format: Format, name: &str) -> bool {
    let fits = |longest| (1..=longest).contains(&name.len()) && name.chars().all(is_plain);
    match format {
        // Some of the vendors behind this format refuse a leading digit or dash.
        Format::Chat => fits(64) && has_valid_start(name),
        Format::Responses => fits(64),
        Format::Anthropic => fits(128),
        Format::Ollama => true,
    }
}

fn alias(name: &str, digest: Digest) -> String {
    let plain = |c| if is_plain(c) { c } else { '_' };
    let stem: String = name.chars().take(LONGEST_STEM).map(plain).collect();
    let prefix = if has_valid_start(name) { "" } else { "t_" };
    format!("{prefix}{stem}_{}", digest.short())
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn has_valid_start(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
}
