//! Files in JSON: our own values, and the content parts of OpenAI, Anthropic and MCP.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::{Attachment, AttachmentError, AttachmentFault};

const TYPE_KEYS: [&str; 3] = ["mediaType", "mimeType", "media_type"];
const DATA_KEYS: [&str; 2] = ["data", "blob"];

impl Attachment {
    /// Reads `{name, mediaType, data}`, or a content part with an image or a file as OpenAI, Anthropic
    /// or MCP write one. `None` if `part` is neither.
    ///
    /// # Errors
    ///
    /// If the part only points to its data, and as [`Attachment::from_bytes`].
    pub fn from_part(part: &Value) -> Option<Result<Self, AttachmentError>> {
        let (name, media_type, data) = fields_of(part)?;
        let is_an_image = part["type"].as_str().is_some_and(|kind| kind.contains("image"));
        let name = name.as_str().and_then(|path| path.rsplit('/').find(|last| !last.is_empty()));
        let name = name.unwrap_or(if is_an_image { "image" } else { "file" }).to_owned();
        let Some(data) = data.as_str() else {
            return Some(Err(AttachmentError { name, fault: AttachmentFault::NoData }));
        };
        Some(match split_data_url(data) {
            Some((media_type, data)) => Self::from_base64(name, Some(media_type), data),
            None if part["source"]["type"] == "text" => Self::from_bytes(name, data),
            None => Self::from_base64(name, media_type.as_str(), data),
        })
    }

    /// Replaces the base64 of each file in `json` by a note of its size, so that the rest can be read.
    pub fn abridge(json: &mut Value) {
        let note = |data: &str| Value::from(format!("[{} bytes]", decoded_length(data)));
        match json {
            Value::Array(items) => items.iter_mut().for_each(Self::abridge),
            Value::Object(map) => {
                let has = |key: &str| map.contains_key(key);
                // An MCP resource need not give its type.
                let is_a_file = TYPE_KEYS.into_iter().any(has) || (has("uri") && has("blob"));
                for (key, value) in map {
                    match value.as_str().filter(|_| is_a_file && DATA_KEYS.contains(&&**key)) {
                        Some(data) => *value = note(data),
                        None => Self::abridge(value),
                    }
                }
            }
            Value::String(text) => {
                if let Some((_, data)) = split_data_url(text) {
                    *json = note(data);
                }
            }
            _ => {}
        }
    }

    /// Whether [`Attachment::from_part`] takes it for a file, whole or not.
    pub(crate) fn is_part(part: &Value) -> bool {
        fields_of(part).is_some()
    }
}

/// The end of the string `text`, which stands under `key`, if that is a file's base64.
pub(crate) fn file_data<'a>(key: &str, text: &'a str) -> Option<&'a str> {
    // Anything shorter may be a word or a hash.
    const SHORTEST: usize = 65;
    if let Some((_, data)) = split_data_url(text) {
        return Some(data);
    }
    let is_digit = |byte| matches!(byte, b'A'..=b'Z' | b'a'..=b'z' | b'/'..=b'9' | b'+' | b'=');
    (DATA_KEYS.contains(&key) && text.len() >= SHORTEST && text.bytes().all(is_digit))
        .then_some(text)
}

/// How many bytes the base64 `data` stands for.
pub(crate) fn decoded_length(data: &str) -> usize {
    data.trim_end_matches('=').len() * 3 / 4
}

/// A part's name, media type and data.
fn fields_of(part: &Value) -> Option<(&Value, &Value, &Value)> {
    let has = |key| part.get(key).is_some();
    Some(match part["type"].as_str() {
        None if has("mediaType") || (has("name") && part["data"].is_string()) => {
            (&part["name"], &part["mediaType"], &part["data"])
        }
        Some("image_url" | "input_image") => {
            let image = &part["image_url"];
            (&Value::Null, &Value::Null, image.get("url").unwrap_or(image))
        }
        Some("file" | "input_file")
            if ["file", "file_data", "file_id", "file_url"].map(has).contains(&true) =>
        {
            let file = part.get("file").unwrap_or(part);
            (&file["filename"], &Value::Null, &file["file_data"])
        }
        Some("image" | "document") if part["source"].is_object() => {
            (&part["title"], &part["source"]["media_type"], &part["source"]["data"])
        }
        Some("image") if has("data") => (&Value::Null, &part["mimeType"], &part["data"]),
        Some("resource") if part["resource"].get("blob").is_some() => {
            let resource = &part["resource"];
            (&resource["uri"], &resource["mimeType"], &resource["blob"])
        }
        _ => return None,
    })
}

/// The media type and the base64 of a `data:` URL.
fn split_data_url(url: &str) -> Option<(&str, &str)> {
    url.strip_prefix("data:")?.split_once(";base64,")
}

impl<'de> Deserialize<'de> for Attachment {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let file = Self::from_part(&Value::deserialize(from)?);
        let file = file.ok_or_else(|| D::Error::custom("a file is {name, mediaType, data}"))?;
        file.map_err(D::Error::custom)
    }
}

impl From<Attachment> for Value {
    fn from(file: Attachment) -> Self {
        json!(file)
    }
}
