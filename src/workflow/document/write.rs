//! Writing a value as YAML that a person can read and edit.

use serde_json::Value;

/// A list or a map stays on one line if it has at most so many bytes, and so many levels.
const LONGEST_INLINE: usize = 100;
const DEEPEST_INLINE: usize = 2;
/// Words that YAML readers take for something other than text.
const RESERVED: [&str; 12] =
    ["true", "false", "null", "yes", "no", "on", "off", "y", "n", "nan", "inf", "infinity"];

pub(super) fn yaml(value: &Value) -> String {
    block(value).into_iter().map(|line| line + "\n").collect()
}

fn block(value: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    match value {
        Value::Object(map) if !map.is_empty() => {
            for (key, item) in map {
                let key = text(key);
                match one_line(item) {
                    Some(line) => lines.push(format!("{key}: {line}")),
                    None => {
                        lines.push(format!("{key}:"));
                        lines.extend(block(item).into_iter().map(|line| format!("  {line}")));
                    }
                }
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for item in items {
                let own = one_line(item).map_or_else(|| block(item), |line| vec![line]);
                let marks = ["- "].into_iter().chain(std::iter::repeat("  "));
                lines.extend(marks.zip(own).map(|(mark, line)| format!("{mark}{line}")));
            }
        }
        _ => lines.push(inline(value)),
    }
    lines
}

fn one_line(value: &Value) -> Option<String> {
    match depth(value) {
        0 => Some(inline(value)),
        1..=DEEPEST_INLINE => Some(inline(value)).filter(|line| line.len() <= LONGEST_INLINE),
        _ => None,
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(map) => 1 + map.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn inline(value: &Value) -> String {
    match value {
        Value::String(words) => text(words),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(inline)).join(", ")),
        Value::Object(map) if !map.is_empty() => {
            let entries = map.iter().map(|(key, item)| format!("{}: {}", text(key), inline(item)));
            format!("{{ {} }}", Vec::from_iter(entries).join(", "))
        }
        other => other.to_string(),
    }
}

/// Bare if it can only be read as itself, and otherwise as JSON has it.
fn text(words: &str) -> String {
    let is_bare = words.starts_with(|c: char| c.is_ascii_alphabetic())
        && words.chars().all(|c| c.is_ascii_alphanumeric() || " _-./".contains(c))
        && !words.ends_with(' ')
        && !words.contains(" -")
        && !RESERVED.iter().any(|word| word.eq_ignore_ascii_case(words));
    if is_bare {
        return words.into();
    }
    // JSON leaves some characters as they are that YAML does not allow.
    let escape = |c: char| match c {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(c))
        }
        _ => c.into(),
    };
    Value::from(words).to_string().chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::workflow::Document;

    const PIECES: [&str; 30] = [
        "a",
        "No",
        "null",
        " ",
        "-",
        ":",
        "#",
        "'",
        "\"",
        "\\",
        "\n",
        "\t",
        "\r",
        "\0",
        "\u{7f}",
        "\u{85}",
        "\u{a0}",
        "\u{2028}",
        "\u{feff}",
        "é",
        "🙂",
        "7",
        "0",
        ".",
        "e",
        "<<",
        "{",
        ",",
        "*",
        "a long run of words to make a line that does not fit",
    ];

    fn any_value(random: &mut fastrand::Rng, depth: u32) -> Value {
        let words = |random: &mut fastrand::Rng| {
            String::from_iter((0..random.usize(..4)).map(|_| PIECES[random.usize(..PIECES.len())]))
        };
        let length = random.usize(..4);
        match random.u32(..if depth == 0 { 3 } else { 6 }) {
            0 => json!([null, true, -3, u64::MAX, 0.5, 1e300, 7.0])[random.usize(..7)].clone(),
            1 | 2 => words(random).into(),
            3 => (0..length).map(|_| any_value(random, depth - 1)).collect(),
            _ => (0..length).map(|_| (words(random), any_value(random, depth - 1))).collect(),
        }
    }

    #[test]
    fn any_value_is_read_back_as_it_was() {
        for seed in 0..500 {
            let value = json!({ "top": any_value(&mut fastrand::Rng::with_seed(seed), 4) });
            let written = yaml(&value);
            let read = Document::parse("x.yaml", &written).map(|it| it.value().clone());
            assert_eq!(read, Ok(value), "{written}");
        }
    }
}
