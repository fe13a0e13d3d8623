//! Files in JSON: our own values, and the content parts of OpenAI, Anthropic and MCP.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::{Attachment, AttachmentError, AttachmentFault};

impl Attachment {
    /// Reads `{name, mediaType, data}`, or a content part with an image or a file as OpenAI, Anthropic
    /// or MCP write one. `None` if `part` is neither.
    ///
    /// # Errors
    ///
    /// If the part only points to its data, and as [`Attachment::from_bytes`].
    pub fn from_part(part: &Value) -> Option<Result<Self, AttachmentError>> {
        let (name, media_type, data) = match part["type"].as_str() {
            None if part["name"].is_string() && part.get("data").is_some() => own_fields(part),
            None if part["mediaType"].is_string() => own_fields(part),
            Some("image_url" | "input_image") => {
                let image = &part["image_url"];
                (&Value::Null, &Value::Null, image.get("url").unwrap_or(image))
            }
            Some("file" | "input_file") => {
                let file = part.get("file").unwrap_or(part);
                (&file["filename"], &Value::Null, &file["file_data"])
            }
            Some("image" | "document") => match part.get("source") {
                Some(source) => (&part["title"], &source["media_type"], &source["data"]),
                None => (&Value::Null, &part["mimeType"], &part["data"]),
            },
            Some("resource") if part["resource"].get("blob").is_some() => {
                let resource = &part["resource"];
                (&resource["uri"], &resource["mimeType"], &resource["blob"])
            }
            _ => return None,
        };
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
}

fn own_fields(file: &Value) -> (&Value, &Value, &Value) {
    (&file["name"], &file["mediaType"], &file["data"])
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
