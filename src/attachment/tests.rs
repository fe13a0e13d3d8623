//! Files as people save them, whole and damaged.

use miniz_oxide::deflate::compress_to_vec_zlib;
use serde_json::json;

use super::*;

/// Only the parts that are looked at, around `filler` bytes.
pub(crate) fn png(width: u32, height: u32, filler: usize) -> Vec<u8> {
    let header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR";
    [&header[..], &width.to_be_bytes(), &height.to_be_bytes(), &vec![7; filler], b"IEND"].concat()
}

pub(crate) fn pdf(pages: usize) -> Vec<u8> {
    format!("%PDF-1.4\n{}\n%%EOF\n", objects(pages)).into()
}

fn objects(pages: usize) -> String {
    format!("1 0 obj <</Type/Pages/Count {pages}>> {}", "<</Type /Page>>".repeat(pages))
}

/// A JPEG of 640 by 480 with a thumbnail.
const JPEG: &[u8] =
    b"\xFF\xD8\xFF\xE1\0\x06\xFF\xD8\xFF\xD9\xFF\xC0\0\x11\x08\x01\xE0\x02\x80 scan \xFF\xD9";
const GIF: &[u8] = b"GIF89a\x03\0\x02\0 frames \0;";
const WEBP: &[u8] = b"RIFF\x16\0\0\0WEBPVP8X\x0a\0\0\0\0\0\0\0\x04\0\0\x09\0\0";

fn seen(name: &str, bytes: &[u8]) -> (&'static str, Extent) {
    match Attachment::from_bytes(name, bytes).unwrap() {
        Attachment { media_type, content: Content::Visual(extent), .. } => (media_type, extent),
        text => panic!("{text:?} is text"),
    }
}

fn fault(name: &str, bytes: &[u8]) -> String {
    Attachment::from_bytes(name, bytes).unwrap_err().to_string()
}

#[test]
fn the_content_decides_the_type_and_the_size() {
    assert_eq!(seen("a.jpg", &png(1280, 720, 9)), ("image/png", Extent::Pixels(1280, 720)));
    let with_a_video = [JPEG, b"ftypmp42"].concat();
    assert_eq!(seen("a.png", &with_a_video), ("image/jpeg", Extent::Pixels(640, 480)));
    assert_eq!(seen("a", GIF), ("image/gif", Extent::Pixels(3, 2)));
    assert_eq!(seen("a", WEBP), ("image/webp", Extent::Pixels(5, 10)));
    assert_eq!(seen("scan", &pdf(3)), (PDF, Extent::Pages(3)));
}

#[test]
fn pages_are_counted_in_packed_edited_and_padded_pdfs() {
    let stream = compress_to_vec_zlib(objects(12).as_bytes(), 6);
    let start = b"%PDF-1.7\n5 0 obj <</Type/ObjStm/Filter/FlateDecode>>stream\r\n";
    let packed = [&start[..], &stream, b"\r\nendstream\n%%EOF"].concat();
    let edited = [&pdf(2)[..], b"3 0 obj <</Type/Page>>\n%%EOF"].concat();
    let with_bookmarks = [&pdf(2)[..], b"9 0 obj <</Type/Outlines/Count 40>>\n%%EOF"].concat();
    let padded = [b"\xEF\xBB\xBF\r\n", &pdf(4)[..], &[0; 5000]].concat();
    for (bytes, pages) in [(packed, 12), (edited, 2), (with_bookmarks, 2), (padded, 4)] {
        assert_eq!(seen("a.PDF", &bytes).1, Extent::Pages(pages));
    }
}

#[test]
fn a_file_that_is_cut_anywhere_is_refused() {
    for whole in [&png(9, 9, 20)[..], JPEG, GIF, WEBP, pdf(1).trim_ascii_end()] {
        for end in 1..whole.len() {
            assert!(fault("a.png", &whole[..end]).contains("is damaged"), "{:?}", &whole[..end]);
        }
    }
    let for_the_web = [&pdf(1)[..], b"2 0 obj <<"].concat();
    assert_eq!(fault("a.pdf", &for_the_web), "the file 'a.pdf' is damaged: the PDF is cut short");
}

#[test]
fn each_refusal_has_the_name_and_the_cause() {
    let locked = [&pdf(1)[..], b"trailer <</Encrypt 7 0 R>>\n%%EOF"].concat();
    for (name, bytes, cause) in [
        ("a.pdf", &b""[..], "is empty"),
        ("a.txt", b"\xEF\xBB\xBF\r\n", "is empty"),
        ("a.pdf", &locked, "is locked"),
        ("a.pdf", b"<html>Please sign in</html>", "is damaged: it is not a PDF"),
        ("a.docx", b"PK\x03\x04\x14\0\x06\0\xFF", "is of a kind"),
        ("a.heic", b"\0\0\0\x18ftypheic\0\0\0\0", "is of a kind"),
        ("a.csv", b"caf\xE9;1", "is not UTF-8"),
        ("a.txt", b"h\0i\0", "is not UTF-8"),
        ("a.txt", &vec![0; MOST_BYTES + 1], "is too large"),
    ] {
        let fault = fault(name, bytes);
        assert!(fault.starts_with(&format!("the file '{name}' {cause}")), "{fault}");
    }
    let missing = Attachment::read("no/such.png").unwrap_err().to_string();
    assert!(missing.starts_with("the file 'such.png' cannot be read"), "{missing}");
}

#[test]
fn text_is_decoded_and_keeps_its_bytes() {
    for bytes in [&b"\xC3\xA9"[..], b"\xEF\xBB\xBF\xC3\xA9", b"\xFF\xFE\xE9\0", b"\xFE\xFF\0\xE9"] {
        let file = Attachment::from_bytes("a.csv", bytes).unwrap();
        assert!(file.content == Content::Text("é".into()));
        assert_eq!((file.media_type(), &*file.to_bytes()), ("text/csv", bytes));
    }
    assert!(Attachment::from_bytes("notes", "A PDF starts with %PDF-1.4").is_ok());
}

#[test]
fn every_form_of_part_gives_the_same_file() {
    let file = Attachment::from_bytes("a.png", png(255, 254, 41)).unwrap();
    let data = &*file.data;
    let url = format!("data:image/jpeg;base64,{data}");
    let loose = format!("{}\r\n{}", &data[..8], &data[8..]).replace('/', "_").replace('=', "");
    for part in [
        json!(file),
        json!({ "name": "a.png", "data": loose }),
        json!({ "type": "image_url", "image_url": { "url": url } }),
        json!({ "type": "input_image", "image_url": url }),
        json!({ "type": "file", "file": { "filename": "a.png", "file_data": url } }),
        json!({ "type": "input_file", "file_data": data }),
        json!({ "type": "image", "source": { "type": "base64", "data": data } }),
        json!({ "type": "image", "mimeType": "image/png", "data": data }),
        json!({ "type": "resource", "resource": { "uri": "file:///tmp/a.png", "blob": data } }),
    ] {
        let read = Attachment::deserialize(&part).unwrap();
        assert_eq!((read.media_type, &*read.data), ("image/png", data), "{part}");
    }
    for part in [
        json!({ "type": "image_url", "image_url": { "url": "http://127.0.0.1/a.png" } }),
        json!({ "type": "file", "file": { "file_id": "f1" } }),
        json!({ "name": "a.png", "mediaType": "image/png", "path": "a.png" }),
        json!({ "name": "a.png", "data": "./a.png" }),
    ] {
        let refusal = Attachment::deserialize(&part).unwrap_err().to_string();
        assert!(refusal.contains("never opened"), "{refusal}");
    }
    assert!(Attachment::from_part(&json!({ "type": "text", "text": "a" })).is_none());
}

#[test]
fn each_stream_of_a_pdf_is_unpacked_once() {
    let packed = compress_to_vec_zlib(b"<</Type /Page>>", 1);
    let starts = [&b"/ObjStm stream\n"[..], &packed].concat().repeat(50);
    let file = [&b"%PDF-1.5\n"[..], &starts, b"endstream %%EOF"].concat();
    assert_eq!(seen("a.pdf", &file), (PDF, Extent::Pages(1)));
}

#[test]
fn a_resource_with_no_type_is_abridged() {
    let mut resource = json!({ "uri": "file:///a.pdf", "blob": "QUJD" });
    Attachment::abridge(&mut resource);
    assert_eq!(resource["blob"], "[3 bytes]");
}
