//! From the bytes of a text file to UTF-8.

use std::io::Read;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

pub const SAVE_AS_UTF8: &str = "the file is not UTF-8 text; save it as UTF-8";
pub const NAME_IT: &str = "name its encoding, as in --encoding windows-1252, or save it as UTF-8";

/// Reads `source` in the encoding of its byte-order mark, or else in `encoding`. UTF-8 is passed on
/// unchecked, so that the reader can say where it is wrong.
pub fn decoded<R: Read>(source: R, encoding: Option<&'static Encoding>) -> impl Read + use<R> {
    let encoding = encoding.filter(|encoding| *encoding != UTF_8);
    DecodeReaderBytesBuilder::new()
        .encoding(encoding)
        .bom_override(true)
        .strip_bom(true)
        .utf8_passthru(encoding.is_none())
        .build(source)
}

/// The encoding that browsers know by `name`.
pub fn named(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or("give a name such as windows-1252, iso-8859-2, macintosh, shift_jis or utf-16le")
}
