//! Writing text, images and PDFs as the content blocks of each format.

use std::sync::Arc;

use serde_json::json;

use super::{Format, json};
use crate::attachment::Extent;
use crate::llm::{Media, Parts, Turn};

impl Format {
    /// Appends `text` with `files` at their places. `text` is a turn's text from byte `start` on.
    pub(super) fn write_blocks(
        self,
        out: &mut Vec<u8>,
        mut text: &str,
        mut start: usize,
        files: &[Media],
    ) {
        for file in files {
            let split = text.split_at_checked(file.at.saturating_sub(start));
            let (before, after) = split.unwrap_or((text, ""));
            self.write_text_block(out, before);
            self.write_file_block(out, file);
            // The line break only parts the two texts where they are read as one.
            let rest = after.strip_prefix('\n').unwrap_or(after);
            start += text.len() - rest.len();
            text = rest;
        }
        self.write_text_block(out, text);
    }

    /// Appends the object `fields`, with a tool's `text` and then its `files` under `name`.
    pub(super) fn write_result(
        self,
        out: &mut Vec<u8>,
        (fields, name): (&serde_json::Value, &str),
        text: &str,
        files: &[Media],
    ) {
        if files.is_empty() {
            return json::item_with(out, fields, name, text);
        }
        json::item_with_list(out, fields, name, |out| {
            self.write_text_block(out, text);
            files.iter().for_each(|file| self.write_file_block(out, file));
        });
    }

    /// Anthropic refuses a blank block, so none is written.
    pub(super) fn write_text_block(self, out: &mut Vec<u8>, text: &str) {
        let kind = if self == Self::Responses { "input_text" } else { "text" };
        if !text.trim().is_empty() {
            json::item_with(out, &json!({ "type": kind }), "text", text);
        }
    }

    /// The data is copied in as it is, since base64 needs no escapes.
    fn write_file_block(self, out: &mut Vec<u8>, file: &Media) {
        let Media { name, media_type, data, extent, .. } = file;
        let is_pdf = matches!(extent, Extent::Pages(_));
        // OpenAI tells a PDF by its name.
        let name = json!(if name.ends_with(".pdf") { name.clone() } else { format!("{name}.pdf") });
        let url = format!("\"data:{media_type};base64,");
        let source = format!(r#""source":{{"type":"base64","media_type":"{media_type}","data":""#);
        let (opening, closing) = match (self, is_pdf) {
            (Self::Anthropic, false) => (format!(r#"{{"type":"image",{source}"#), "\"}},"),
            (Self::Anthropic, true) => {
                (format!(r#"{{"type":"document","title":{name},{source}"#), "\"}},")
            }
            (Self::Chat, false) => {
                (format!(r#"{{"type":"image_url","image_url":{{"url":{url}"#), "\"}},")
            }
            (Self::Chat, true) => (
                format!(r#"{{"type":"file","file":{{"filename":{name},"file_data":{url}"#),
                "\"}},",
            ),
            (Self::Responses, false) => {
                (format!(r#"{{"type":"input_image","detail":"auto","image_url":{url}"#), "\"},")
            }
            (Self::Responses, true) => {
                (format!(r#"{{"type":"input_file","filename":{name},"file_data":{url}"#), "\"},")
            }
            (Self::Ollama, _) => ("\"".into(), "\","),
        };
        [&*opening, data, closing].iter().for_each(|piece| out.extend_from_slice(piece.as_bytes()));
    }

    /// Appends a user's turn that has files.
    pub(in crate::llm) fn write_turn_with_files(self, out: &mut Vec<u8>, turn: &Turn) {
        let (text, files) = (turn.content(), turn.files());
        if self == Self::Ollama {
            let message = json!({ "role": "user", "content": text });
            json::item_with_list(out, &message, "images", |out| {
                files.iter().for_each(|file| self.write_file_block(out, file));
            });
        } else {
            json::item_with_list(out, &json!({ "role": "user" }), "content", |out| {
                self.write_blocks(out, text, 0, files);
            });
        }
    }

    /// The user's turn that carries the files of one round's `results`, where a result can only be text.
    pub(in crate::llm) fn turn_for_files_of(self, results: &[Arc<Turn>]) -> Option<Turn> {
        let mut parts = Parts::default();
        let takes_only_text = matches!(self, Self::Chat | Self::Ollama);
        for result in results.iter().filter(|it| takes_only_text && !it.files().is_empty()) {
            let call = result.tool_call_id();
            parts.push_text(&format!("[From the result of tool call {call}, not from the user]"));
            parts.append("", result.files());
        }
        (!parts.is_empty()).then(|| Turn::user_with(parts))
    }
}
