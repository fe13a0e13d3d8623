//! A secret is masked however a server spells it.

use std::borrow::Cow;

use fastrand::Rng;
use serde_json::Value;

use crate::secret::{MASK, Secret, StreamMasker, redact};

const KEY: &str = "sk-Ab/Cd+Ef 01é😀";

fn streamed(pieces: &[&str], secrets: &[Secret]) -> String {
    let mut masker = StreamMasker::default();
    let mut shown = String::new();
    pieces.iter().for_each(|piece| masker.push(piece, secrets, |text| shown += text));
    masker.finish(|text| shown += text);
    shown
}

#[test]
fn each_spelling_is_masked_whole_wherever_a_stream_is_cut() {
    let secrets = [KEY.into()];
    for spelling in [
        KEY,
        r"sk-Ab\/Cd+Ef 01é😀",
        r"sk-Ab\u002fCd\u002BEf 01\u00E9\ud83d\uDE00",
        r"\u0073k-Ab\\/Cd+Ef 01\\u00e9😀",
        r"sk-Ab\\\/Cd+Ef 01é\\ud83d\\ude00",
        "sk-Ab%2FCd%2BEf%2001%C3%A9%F0%9F%98%80",
        "%73%6b-Ab/Cd%2bEf+01%c3%a9😀",
        "sk-Ab/Cd+Ef+01é😀",
        "sk-Ab%252FCd%252BEf%2B01é😀",
        r"sk-Ab%5C%2FCd+Ef\u002001é😀",
    ] {
        let text = format!(r"100% a\nb {spelling}, {spelling}\");
        let masked = r"100% a\nb [redacted], [redacted]\";
        assert_eq!(redact(&text, &secrets), masked);
        assert!(secrets[0].is_in(&Value::from(spelling).to_string()), "{spelling}");
        for (at, _) in text.char_indices() {
            assert_eq!(
                streamed(&[&text[..at], &text[at..]], &secrets),
                masked,
                "{spelling} at {at}"
            );
        }
    }
}

#[test]
fn other_text_is_left_alone_and_not_copied() {
    for text in [r"sk-Ab\/Cd+Ef 01é", "sk-Ab%2ECd+Ef 01é😀", r"\ud83d \u12 %zz %C3 %FF%80 \", ""]
    {
        assert!(matches!(redact(text, &[KEY.into()]), Cow::Borrowed(_)), "{text}");
        assert_eq!(streamed(&[text], &[KEY.into(), "".into()]), text);
    }
}

#[test]
fn the_key_is_masked_without_its_scheme_and_overlapping_secrets_as_one() {
    assert_eq!(redact("bad key abcd-efgh", &["Bearer abcd-efgh".into()]), "bad key [redacted]");
    assert_eq!(
        redact("abcdef abcdabcd", &["abcd".into(), "cdef".into()]),
        format!("{MASK} {MASK}{MASK}")
    );
}

/// One layer of escaping, of the characters that need it and of some others.
fn escape(text: &str, random: &mut Rng) -> String {
    let is_json = random.bool();
    let spell = |c: char| match c {
        '\\' | '"' | '/' if is_json && random.bool() => format!("\\{c}"),
        _ if !['\\', '%'].contains(&c) && random.u8(..4) > 0 => c.into(),
        _ if is_json => c.encode_utf16(&mut [0; 2]).iter().map(|u| format!("\\u{u:04x}")).collect(),
        _ => c.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect(),
    };
    text.chars().map(spell).collect()
}

#[test]
fn any_secret_is_masked_under_any_two_layers() {
    let pieces = ["\\", "%", "%41", "\\n", "\n", "\"", "/", "+", " ", "a", "u", "0", "é", "😀"];
    let mut random = Rng::with_seed(7);
    for _ in 0..3000 {
        let secret: String = (0..6).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let spelt = (0..random.u8(..3)).fold(secret.clone(), |text, _| escape(&text, &mut random));
        let text = format!("<{spelt}>");
        let secrets = [secret.into()];
        assert_eq!(redact(&text, &secrets), "<[redacted]>", "{text}");
        let letters = Vec::from_iter(text.split_inclusive(|_| true));
        assert!(streamed(&letters, &secrets).starts_with("<[redacted]"), "{text}");
    }
}
