//! What a turn says: text, with images and PDFs at places in it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::attachment::{Attachment, AttachmentError, Content, Extent, decoded_length};
use crate::digest;
use crate::wording::excerpt;

/// Claude takes a token for each square of this many pixels, and other models about as many.
const PATCH_SIDE: usize = 28;
/// Some models charge this much for any image.
const LEAST_IMAGE_TOKENS: usize = 256;
/// Providers scale a larger image down.
const MOST_IMAGE_TOKENS: usize = 4_784;
/// A page is charged as its text and as an image.
const PAGE_TOKENS: usize = 3_000;

/// An image or a PDF in a turn. It is stored with all that was found out about it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Media {
    pub(super) name: String,
    pub(super) media_type: String,
    /// In base64.
    pub(super) data: Arc<str>,
    pub(super) extent: Extent,
    pub(super) digest: String,
    /// How many bytes of the turn's text come before it.
    pub(super) at: usize,
}

impl Media {
    /// An estimate from its pixels or pages. Its bytes say nothing about that.
    pub(super) fn tokens(&self) -> usize {
        match self.extent {
            Extent::Pages(pages) => pages * PAGE_TOKENS,
            Extent::Pixels(width, height) => {
                let patches =
                    width.div_ceil(PATCH_SIDE).saturating_mul(height.div_ceil(PATCH_SIDE));
                patches.clamp(LEAST_IMAGE_TOKENS, MOST_IMAGE_TOKENS)
            }
        }
    }

    pub(crate) fn to_attachment(&self) -> Option<Attachment> {
        Attachment::from_base64(self.name.clone(), None, &self.data).ok()
    }

    /// The size of the file itself.
    pub(crate) fn bytes(&self) -> usize {
        decoded_length(&self.data)
    }
}

impl fmt::Display for Media {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.extent {
            Extent::Pixels(width, height) => write!(f, "'{}' ({width}x{height})", self.name),
            Extent::Pages(1) => write!(f, "'{}' (1 page)", self.name),
            Extent::Pages(pages) => write!(f, "'{}' ({pages} pages)", self.name),
        }
    }
}

impl fmt::Debug for Media {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum PartError {
    #[error(transparent)]
    File(#[from] AttachmentError),
    #[error("a part of the type '{0}' is not supported: send text, images or PDFs")]
    Unsupported(String),
    #[error("a file must be {{name, mediaType, data}}; a path in a message is never opened")]
    NotAFile,
}

/// A turn's content, while it is put together.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Parts {
    pub text: String,
    pub files: Vec<Media>,
}

impl From<String> for Parts {
    fn from(text: String) -> Self {
        Self { text, files: Vec::new() }
    }
}

impl Parts {
    pub(crate) fn is_empty(&self) -> bool {
        self.text.is_empty() && self.files.is_empty()
    }

    /// Adds `text` on a line of its own.
    pub(crate) fn push_text(&mut self, text: &str) {
        if !self.text.is_empty() && !text.is_empty() {
            self.text.push('\n');
        }
        self.text.push_str(text);
    }

    /// A text file becomes text, so that guards and limits apply to it as to any other.
    pub(crate) fn push_file(&mut self, file: Attachment) {
        let Attachment { name, media_type, data, content } = file;
        let name = excerpt(&name);
        match content {
            Content::Text(text) => {
                self.push_text(&format!(
                    "<file name={}>\n{}\n</file>",
                    json!(name),
                    text.trim_end()
                ));
            }
            Content::Visual(extent) => {
                let (media_type, digest) = (media_type.into(), digest::short(&[&data]));
                let at = self.text.len();
                self.files.push(Media { name, media_type, data, extent, digest, at });
            }
        }
    }

    /// As [`Parts::push_file`], and names it in the text too, for those who are shown only that.
    pub(crate) fn push_named_file(&mut self, file: Attachment) {
        let before = self.files.len();
        self.push_file(file);
        if let Some(name) = self.files.get(before).map(|added| format!("[File {added}]")) {
            self.push_text(&name);
        }
    }

    /// Adds a file or a content part, or a list of them.
    pub(crate) fn push_json(&mut self, value: &Value) -> Result<(), PartError> {
        if let Value::Array(items) = value {
            return items.iter().try_for_each(|item| self.push_json(item));
        }
        match (Attachment::from_part(value), text_in(value), value["type"].as_str()) {
            (Some(file), ..) => self.push_file(file?),
            (_, Some(text), _) => self.push_text(text),
            (.., Some(kind)) => return Err(PartError::Unsupported(excerpt(kind))),
            _ if value.is_null() => {}
            _ => return Err(PartError::NotAFile),
        }
        Ok(())
    }

    /// Adds `text`, with the `files` that have their places in it.
    pub(crate) fn append(&mut self, text: &str, files: &[Media]) {
        self.push_text(text);
        let start = self.text.len() - text.len();
        let moved = |file: &Media| Media { at: start + file.at.min(text.len()), ..file.clone() };
        self.files.extend(files.iter().map(moved));
    }
}

/// Whether a turn's `content` is a list of parts. Any other list is data, which is sent as JSON.
pub(super) fn is_a_list_of_parts(content: &Value) -> bool {
    // A program's own records may well have the fields `name` and `data`.
    let has_a_type = |part: &Value| part.get("type").or(part.get("mediaType")).is_some();
    let has_data = |part: &Value| {
        part["type"] == "input_audio" || has_a_type(part) && Attachment::is_part(part)
    };
    content.as_array().is_some_and(|items| {
        items.iter().any(has_data)
            || (!items.is_empty() && items.iter().all(|part| text_in(part).is_some()))
    })
}

fn text_in(part: &Value) -> Option<&str> {
    match part["type"].as_str()? {
        "text" | "input_text" | "output_text" => part["text"].as_str(),
        "resource" => part["resource"]["text"].as_str(),
        _ => None,
    }
}
