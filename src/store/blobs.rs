//! Takes large texts that tend to recur out of JSON that is to be stored, so that a database keeps each once.
//!
//! The same file may come in many inputs, steps and turns. Each of those has a digest in place of the
//! file's base64. The *blob* under that digest is erased with the last of them.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;

use super::json::long_strings;
use crate::attachment::file_data;
use crate::digest;

/// Stands on both sides of a digest. JSON never has this character unescaped.
pub(super) const MARK: char = '\u{1}';

/// An input, a step or a turn, as a database keeps it.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct StoredJson {
    pub text: String,
    /// By their digests.
    pub blobs: BTreeMap<String, String>,
    /// How much longer the text is with its blobs.
    pub blob_bytes: usize,
}

impl StoredJson {
    /// Makes a blob of each file in `json`.
    pub(super) fn new(json: String) -> Self {
        let files = long_strings(&json, 0..json.len()).filter_map(|string| {
            let end = string.end - 1;
            let data = file_data(key_before(&json[..string.start]), &json[string.start + 1..end])?;
            Some(end - data.len()..end)
        });
        let files = files.collect();
        Self::without(files, json)
    }

    /// Makes a blob of each of `parts`, which are in order.
    pub(super) fn without(parts: Vec<Range<usize>>, json: String) -> Self {
        let mut stored = Self::default();
        if parts.is_empty() {
            return Self { text: json, ..stored };
        }
        let mut copied = 0;
        for Range { start, end } in parts {
            let digest = digest::full(&json[start..end]);
            stored.text += &json[copied..start];
            stored.text += &format!("{MARK}{digest}{MARK}");
            stored.blobs.entry(digest).or_insert_with(|| json[start..end].into());
            copied = end;
        }
        stored.text += &json[copied..];
        Self { blob_bytes: json.len().saturating_sub(stored.text.len()), ..stored }
    }
}

/// The key of the value that follows `json`, or nothing if that value is in a list.
fn key_before(json: &str) -> &str {
    json.strip_suffix("\":").and_then(|json| json.rsplit('"').next()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_base64_of_files_is_taken_out() {
        let data = "QUJD".repeat(300);
        let prose = "A \u{1} \"word\" ".repeat(300);
        let url = format!("data:image/png;base64,{data}");
        let json =
            json!([{ "data": data, "text": data }, url, { "blob": prose }, data]).to_string();
        let StoredJson { text, blobs, blob_bytes } = StoredJson::new(json.clone());

        assert_eq!(Vec::from_iter(blobs.values()), [&data]);
        assert_eq!(text.matches(&data).count(), 2);
        assert_eq!(text.len() + blob_bytes, json.len());
        assert_eq!(text.replace(&format!("{MARK}{}{MARK}", digest::full(&data)), &data), json);
    }
}
