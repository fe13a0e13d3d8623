//! A file for a model: an image, a PDF or text, told by its content and checked before it is sent.

mod image;
mod json;
mod pdf;
#[cfg(test)]
pub(crate) mod tests;

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Serialize};

pub(crate) use self::json::{decoded_length, file_data};
use crate::wording::excerpt;

/// The most that any provider takes.
const MOST_BYTES: usize = 50_000_000;
const PDF: &str = "application/pdf";
const PLAIN_TEXT: &str = "text/plain";

const TYPES_BY_EXTENSION: [(&str, &str); 10] = [
    ("pdf", PDF),
    ("png", "image/png"),
    ("jpg", "image/jpeg"),
    ("jpeg", "image/jpeg"),
    ("gif", "image/gif"),
    ("webp", "image/webp"),
    ("csv", "text/csv"),
    ("html", "text/html"),
    ("json", "application/json"),
    ("md", "text/markdown"),
];

/// A file that a model can be shown: a PNG, JPEG, GIF or WebP image, a PDF, or text.
///
/// As JSON it is `{name, mediaType, data}`, with the data in base64. It is cheap to clone.
///
/// ```
/// use callboard::{Attachment, json};
///
/// let notes = Attachment::from_bytes("notes.txt", "Ada")?;
/// assert_eq!(json!(notes), json!({ "name": "notes.txt", "mediaType": "text/plain", "data": "QWRh" }));
/// # Ok::<(), callboard::AttachmentError>(())
/// ```
#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Attachment {
    pub(crate) name: String,
    pub(crate) media_type: &'static str,
    /// In standard base64, so JSON needs no escape for it.
    pub(crate) data: Arc<str>,
    #[serde(skip)]
    pub(crate) content: Content,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Content {
    Text(Arc<str>),
    Visual(Extent),
}

/// What a provider charges an image or a PDF by.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Extent {
    Pixels(usize, usize),
    Pages(usize),
}

/// A file that no model can be shown.
#[derive(Debug, thiserror::Error)]
#[error("the file '{}' {fault}", excerpt(.name))]
#[non_exhaustive]
pub struct AttachmentError {
    /// The file's name.
    pub name: String,
    /// What is wrong with it.
    pub fault: AttachmentFault,
}

/// The cause of an [`AttachmentError`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AttachmentFault {
    /// The system cannot open or read it.
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    /// It has no bytes, or only white space.
    #[error("is empty")]
    Empty,
    /// It is larger than any provider takes.
    #[error("is too large: the limit is {} MB", MOST_BYTES / 1_000_000)]
    TooLarge,
    /// It is cut short, or is not what its name or media type says.
    #[error("is damaged: {0}")]
    Damaged(&'static str),
    /// It is an encrypted PDF.
    #[error("is locked with a password; save or print a copy without one")]
    Locked,
    /// It is neither an image that models take, nor a PDF, nor text.
    #[error("is of a kind that no model takes; send PNG, JPEG, GIF, WebP, PDF or text")]
    Unsupported,
    /// It is text in another encoding.
    #[error("is not UTF-8 text, or UTF-16 with its byte-order mark; save it as UTF-8")]
    Encoding,
    /// Its JSON has a path, an address or an id where the data should be.
    #[error("has no data in base64; a path, an address or an id in a message is never opened")]
    NoData,
}

impl Attachment {
    /// Reads a file, and names it as the last part of `path` does. It blocks while it reads.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, and as [`Attachment::from_bytes`].
    pub fn read(path: impl AsRef<Path>) -> Result<Self, AttachmentError> {
        let path = path.as_ref();
        let name = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned();
        match read_within_limit(path) {
            Ok(bytes) => Self::from_bytes(name, bytes),
            Err(fault) => Err(AttachmentError { name, fault }),
        }
    }

    /// A file with this content, which decides its media type.
    ///
    /// # Errors
    ///
    /// If it is empty, damaged, locked, above 50 MB or of another kind, or is text in an encoding
    /// other than UTF-8 or UTF-16.
    pub fn from_bytes(
        name: impl Into<String>,
        bytes: impl AsRef<[u8]>,
    ) -> Result<Self, AttachmentError> {
        Self::checked(name.into(), None, bytes.as_ref(), None)
    }

    /// Its name, without any folder.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Such as `image/png`, `application/pdf` or `text/plain`.
    pub fn media_type(&self) -> &str {
        self.media_type
    }

    /// Its content.
    pub fn to_bytes(&self) -> Vec<u8> {
        STANDARD.decode(&*self.data).unwrap_or_default()
    }

    /// Also takes base64 as other programs write it: in lines, unpadded, or with the URL alphabet.
    pub(crate) fn from_base64(
        name: String,
        stated_type: Option<&str>,
        data: &str,
    ) -> Result<Self, AttachmentError> {
        if let Ok(bytes) = STANDARD.decode(data) {
            return Self::checked(name, stated_type, &bytes, Some(data));
        }
        let digits = data.bytes().filter(|byte| !byte.is_ascii_whitespace() && *byte != b'=');
        let digits = digits.map(|digit| match digit {
            b'-' => b'+',
            b'_' => b'/',
            _ => digit,
        });
        match STANDARD_NO_PAD.decode(Vec::from_iter(digits)) {
            Ok(bytes) => Self::checked(name, stated_type, &bytes, None),
            Err(_) => Err(AttachmentError { name, fault: AttachmentFault::NoData }),
        }
    }

    /// `encoded` is `bytes` in base64, if that is at hand.
    fn checked(
        name: String,
        stated_type: Option<&str>,
        bytes: &[u8],
        encoded: Option<&str>,
    ) -> Result<Self, AttachmentError> {
        match inspect(bytes, expected_type(&name, stated_type)) {
            Ok((media_type, content)) => {
                let data = encoded.map_or_else(|| STANDARD.encode(bytes).into(), Arc::from);
                Ok(Self { name, media_type, data, content })
            }
            Err(fault) => Err(AttachmentError { name, fault }),
        }
    }
}

impl fmt::Debug for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Attachment").field(&self.name).field(&self.media_type).finish()
    }
}

fn read_within_limit(path: &Path) -> Result<Vec<u8>, AttachmentFault> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    if size > MOST_BYTES as u64 {
        return Err(AttachmentFault::TooLarge);
    }
    let mut bytes = Vec::with_capacity(size as usize);
    // A pipe has no size.
    file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// What the file claims to be.
fn expected_type(name: &str, stated: Option<&str>) -> &'static str {
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    let known = || TYPES_BY_EXTENSION.iter();
    let stated = known().find(|(_, media_type)| Some(*media_type) == stated);
    let by_name = || known().find(|(known, _)| known.eq_ignore_ascii_case(extension));
    stated.or_else(by_name).map_or(PLAIN_TEXT, |(_, media_type)| media_type)
}

/// The true media type. Many a JPEG is named `.png`, and providers refuse a type that is wrong.
fn inspect(
    bytes: &[u8],
    expected: &'static str,
) -> Result<(&'static str, Content), AttachmentFault> {
    if bytes.is_empty() {
        Err(AttachmentFault::Empty)
    } else if bytes.len() > MOST_BYTES {
        Err(AttachmentFault::TooLarge)
    } else if let Some(image) = image::inspect(bytes) {
        image.map(|(media_type, extent)| (media_type, Content::Visual(extent)))
    } else if pdf::has_header(bytes, expected == PDF) {
        Ok((PDF, Content::Visual(Extent::Pages(pdf::pages(bytes)?))))
    } else if expected == PDF {
        Err(AttachmentFault::Damaged("it is not a PDF"))
    } else if expected.starts_with("image/") {
        Err(AttachmentFault::Damaged("it is not a PNG, JPEG, GIF or WebP image"))
    } else {
        Ok((expected, Content::Text(text_of(bytes)?)))
    }
}

fn text_of(bytes: &[u8]) -> Result<Arc<str>, AttachmentFault> {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
    let is_bare_utf16 =
        matches!(bytes, [1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, ..]);
    match text {
        Some(text) if text.trim().is_empty() => Err(AttachmentFault::Empty),
        Some(text) if !text.contains('\0') => Ok(text.into()),
        _ if mark == 0 && !is_bare_utf16 && bytes.contains(&0) => Err(AttachmentFault::Unsupported),
        _ => Err(AttachmentFault::Encoding),
    }
}
