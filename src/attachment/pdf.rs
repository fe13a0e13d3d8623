//! How many pages a PDF has, and whether it is whole and open. It is searched, and not parsed.

use memchr::memmem;
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;

use super::AttachmentFault;

const HEADER: &[u8] = b"%PDF-";
/// Readers look this far for the header, since some programs write other bytes first.
const HEADER_REACH: usize = 1024;
/// A small file can unpack to any size, so the search stops here.
const MOST_UNPACKED_BYTES: usize = 16 << 20;
/// How far a stream's data may be from the `/ObjStm` that describes it.
const STREAM_REACH: usize = 512;

/// A late header counts only in a file that `claims_to_be` a PDF. Any other may be text about PDFs.
pub(super) fn has_header(bytes: &[u8], claims_to_be: bool) -> bool {
    let reach = if claims_to_be { HEADER_REACH } else { HEADER.len() };
    memmem::find(bytes.get(..reach).unwrap_or(bytes), HEADER).is_some()
}

pub(super) fn pages(bytes: &[u8]) -> Result<usize, AttachmentFault> {
    // A file that is laid out for the web, or has been edited, has several end marks.
    let after_the_end = memmem::rfind(bytes, b"%%EOF").map(|end| &bytes[end..]);
    if after_the_end.is_none_or(|rest| memmem::find(rest, b" obj").is_some()) {
        return Err(AttachmentFault::Damaged("the PDF is cut short"));
    }
    if values_of(bytes, b"/Encrypt").any(|value| matches!(value, [b'<' | b'0'..=b'9', ..])) {
        return Err(AttachmentFault::Locked);
    }
    let packed = packed_objects(bytes);
    let values = |key| values_of(bytes, key).chain(values_of(&packed, key));
    // Both are upper bounds: edits leave old pages in the file, and bookmarks have a count too.
    let page_objects = values(b"/Type").filter(|value| is_page(value)).count();
    let largest_count = values(b"/Count").map(number).max().unwrap_or(0);
    Ok([page_objects, largest_count].into_iter().filter(|bound| *bound > 0).min().unwrap_or(1))
}

/// What follows each `key`.
fn values_of<'a>(bytes: &'a [u8], key: &'static [u8]) -> impl Iterator<Item = &'a [u8]> {
    memmem::find_iter(bytes, key).map(move |at| bytes[at + key.len()..].trim_ascii_start())
}

fn is_page(value: &[u8]) -> bool {
    value.strip_prefix(b"/Page").and_then(<[u8]>::first).is_some_and(|it| !it.is_ascii_alphabetic())
}

fn number(value: &[u8]) -> usize {
    let digits = value.iter().take_while(|byte| byte.is_ascii_digit()).take(6);
    digits.fold(0, |number, digit| number * 10 + usize::from(digit - b'0'))
}

/// The content of the compressed object streams, in which most newer files keep their pages.
fn packed_objects(bytes: &[u8]) -> Vec<u8> {
    let mut objects = Vec::new();
    let mut unread = bytes;
    while let Some(rest) = values_of(unread, b"/ObjStm").next() {
        unread = rest;
        let near = rest.get(..STREAM_REACH).unwrap_or(rest);
        let Some(start) = values_of(near, b"stream").next() else { continue };
        let data = &rest[near.len() - start.len()..];
        let room = MOST_UNPACKED_BYTES.saturating_sub(objects.len());
        // The unpacker sizes its buffer by its input, so it must not be given the rest of the file.
        let Some(end) = memmem::find(data, b"endstream") else { break };
        unread = &data[end..];
        match decompress_to_vec_zlib_with_limit(&data[..end], room) {
            Ok(unpacked) => objects.extend(unpacked),
            Err(_) => break,
        }
    }
    objects
}
