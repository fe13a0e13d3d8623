//! An image's type and size, and whether it is whole.

use std::io::Cursor;

use imagesize::ImageType;
use memchr::memmem;

use super::{AttachmentFault, Extent};

/// `None` unless `bytes` start as an image that models take.
pub(super) fn inspect(bytes: &[u8]) -> Option<Result<(&'static str, Extent), AttachmentFault>> {
    let mut reader = Cursor::new(bytes);
    let kind = imagesize::reader_type(&mut reader).ok()?;
    let size = kind.reader_size(&mut reader).ok().filter(|it| it.width > 0 && it.height > 0);
    // A JPEG's thumbnail has an end mark too, and comes before the size.
    let rest = bytes.get(reader.position() as usize..).unwrap_or_default();
    let (media_type, has_its_end) = match kind {
        ImageType::Png => ("image/png", memmem::rfind(rest, b"IEND").is_some()),
        ImageType::Jpeg => ("image/jpeg", memmem::rfind(rest, b"\xFF\xD9").is_some()),
        ImageType::Gif => ("image/gif", rest.iter().rfind(|byte| **byte != 0) == Some(&b';')),
        ImageType::Webp => ("image/webp", riff_length(bytes).is_some_and(|it| it <= bytes.len())),
        _ => return None,
    };
    Some(match size {
        Some(size) if has_its_end => Ok((media_type, Extent::Pixels(size.width, size.height))),
        Some(_) => Err(AttachmentFault::Damaged("the image is cut short")),
        None => Err(AttachmentFault::Damaged("the image's header cannot be read")),
    })
}

fn riff_length(bytes: &[u8]) -> Option<usize> {
    let after_header = u32::from_le_bytes(*bytes.get(4..)?.first_chunk()?);
    (after_header as usize).checked_add(8)
}
