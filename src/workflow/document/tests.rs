use serde_json::json;

use super::*;

fn value(name: &str, text: &str) -> Value {
    Document::parse(name, text).unwrap().value
}

fn refusal(name: &str, text: &str) -> String {
    Document::parse(name, text).err().expect("the text should be refused").to_string()
}

fn line(document: &Document, path: &str) -> usize {
    let step =
        |place: Place, part: &str| part.parse().map_or(place.key(part), |at| place.index(at));
    document.fault(&path.split('.').fold(Place::default(), step), "").line
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    for (name, text) in [
        (
            "a.JSON",
            "\u{feff}{\r\n\t\"z\":\t[\"no\", \"on\", \"y\", \"007\", true],\r\n\t\"1\": \"é\\n\"\r\n}",
        ),
        ("unnamed", "{\"z\": [\"no\", \"on\", \"y\", \"007\", true], \"1\": \"\\u00e9\\n\"}"),
        ("a.yml", "\u{feff}---\r\n# note\r\nz: [no, on, y, 007, true]\r\n\r\n1: |\r\n  é\r\n"),
        ("unnamed", "{z: [no, on, y, 007, true], 1: \"é\\n\"}"),
    ] {
        assert_eq!(value(name, text).to_string(), r#"{"z":["no","on","y","007",true],"1":"é\n"}"#);
    }
}

#[test]
fn yaml_scalars_keep_their_meaning() {
    let long = "123456789012345678901234567890";
    let list = value("a.yaml", &format!("[True, FALSE, 'true', ~, 1.5, .inf, 2024-01-01, {long}]"));
    assert_eq!(list, json!([true, false, "true", null, 1.5, ".inf", "2024-01-01", long]));
}

#[test]
fn every_key_and_item_has_its_line() {
    let json = "{\"a\": \"}\\\"[\",\n\"b\\u0062\":\n[-1.5e3,\n{\"c\": null,\n\"d\": [true]},\n7]}";
    let yaml = "a: '}\"['\nbb:\n  - -1.5e3\n  - c:\n    d: [true]\n  - 7\n";
    for (name, text) in
        [("a.json", json), ("a.yaml", yaml), ("a.yaml", &yaml.replace('\n', "\r\n"))]
    {
        let document = Document::parse(name, text).unwrap();
        let paths = ["a", "bb", "bb.0", "bb.1.c", "bb.1.d.0", "bb.2", "bb.1.absent.x", "absent"];
        assert_eq!(paths.map(|path| line(&document, path)), [1, 2, 3, 4, 5, 6, 4, 1], "{name}");
    }
}

#[test]
fn a_document_built_in_code_has_no_lines() {
    let fault = Document::from_value("", json!({"a": 1})).fault(&Place::default().key("a"), "bad");
    assert_eq!((fault.line, fault.to_string()), (0, "bad".to_owned()));
}

#[test]
fn anchors_and_merge_keys_work() {
    let text = "base: &base {a: 1, b: 2}\ncopy: *base\nmixed:\n  <<: *base\n  b: 3\n";
    let document = Document::parse("a.yaml", text).unwrap();
    assert_eq!(document.value()["copy"], json!({"a": 1, "b": 2}));
    assert_eq!(document.value()["mixed"], json!({"a": 1, "b": 3}));
    assert_eq!(["copy.a", "mixed.a", "mixed.b"].map(|path| line(&document, path)), [2, 3, 5]);

    let many = format!("base: &base {{a: 1}}\nall:\n{}", "  - <<: *base\n".repeat(2_000));
    assert_eq!(value("a.yaml", &many)["all"][1_999], json!({"a": 1}));
}

#[test]
fn alias_bombs_are_refused() {
    let level = |n: usize| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(9));
    let nested = format!("l0: &l0 x\n{}", (1..12).map(level).collect::<String>());
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(10_000));
    for bomb in [nested, wide] {
        let message = refusal("a.yaml", &bomb);
        assert!(message.contains("aliases expand past the limit"), "{message}");
    }
}

#[test]
fn nesting_is_limited() {
    let lists = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let maps = |depth| (0..depth).map(|n| " ".repeat(n) + "a:\n").collect::<String>();
    assert!(value("a.yaml", &maps(127)).is_object());
    assert!(refusal("a.yaml", &maps(128)).contains("nesting limit of 128"));
    for name in ["a.json", "a.yaml"] {
        assert!(value(name, &lists(127)).is_array());
        for depth in [128, 100_000] {
            assert_eq!(refusal(name, &lists(depth)), format!("{name}:1: {}", too_deep()));
        }
    }
}

#[test]
fn a_refusal_names_its_cause_and_line() {
    for (name, text, expected) in [
        ("a.json", "{\"a\": {\"b\": 1,\n\"b\": 2}}", "a.json:2: duplicate key 'b'"),
        ("a.yaml", "a:\n  b: 1\n  b: 2\n", "a.yaml:3: duplicate key 'b'"),
        ("a.yaml", "a: 1\n7: x\n'7': y", "duplicate key '7'"),
        ("a.yaml", "a: 1\nprompt: Say: hi", "a.yaml:2: invalid YAML: stray ':'"),
        ("a.yaml", "config: {prompt: ${payload.q}}", "${...} here needs quotes"),
        ("a.yaml", "a:\u{a0}1\nb: 2", "(line 1 has a no-break space)"),
        ("a.json", "{\n\u{a0}\"a\": 1}", "(line 2 has a no-break space)"),
        ("a.json", " \n", "a.json:1: the file is empty"),
        ("a.yaml", "# nothing\n", "a.yaml:1: the file is empty"),
        ("a.yaml", "a: 1\n---\nb: 2\n", "several YAML documents"),
        ("a.json", "{\n// why\n}", "a.json:2: invalid JSON: comments are not allowed"),
        ("a.json", "{\"a\": 1,\n}", "a.json:2: invalid JSON: trailing comma"),
        ("a.yaml", "a:\n\tb: 1\n", "a.yaml:2: invalid YAML: tab"),
    ] {
        let message = refusal(name, text);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_syntax_error_never_quotes_the_line() {
    let values =
        ["\"hunter2", "*hunter2", "!hunter2 x", "!a!hunter2 x", "hunter2: x", "!!int hunter2"];
    for value in values {
        for (name, text) in [
            ("a.yaml", format!("a: 1\nkey: {value}")),
            ("a.json", format!("{{\n\"key\": {value}}}")),
        ] {
            let message = refusal(name, &text);
            assert!(message.starts_with(&format!("{name}:2: ")), "{message}");
            assert!(!message.contains("hunter2") && !message.contains('\n'), "{message}");
        }
    }
}

#[test]
fn reading_names_what_is_wrong_with_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("café menu.yaml");
    let mut settings = Settings::default();
    settings.set("limits.file-bytes", 8).unwrap();
    let read = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        read_text(&path, &settings).map_err(|fault| fault.to_string())
    };
    assert_eq!(read(b"12345678").unwrap(), "12345678");
    assert!(read(b"123456789").unwrap_err().contains("limits.file-bytes (8 bytes)"));
    assert!(read(b"a\ncaf\xe9").unwrap_err().contains("menu.yaml:2: the file is not UTF-8"));
    assert_eq!(read(b"\xff\xfe\xe9\0").unwrap(), "é");
    assert!(read(b"a\0:\0").unwrap_err().contains("not UTF-8"));
    let absent = read_text(&folder.path().join("absent"), &settings).unwrap_err();
    assert!(absent.message.starts_with("cannot read the file"));
}

#[test]
fn no_whole_number_is_rounded() {
    let text = r#"{"id": 25000000000000000001, "small": 7, "large": 2.5e30}"#;
    let exact = json!({ "id": "25000000000000000001", "small": 7, "large": 2.5e30 });
    assert_eq!([value("a.json", text), value("a.yaml", text)], [exact.clone(), exact]);

    let digits = "1234567891".repeat(5);
    assert_eq!(value("a.json", &format!("[-{digits}]")), json!([format!("-{digits}")]));
    assert_eq!(value("a.yaml", &format!("['{digits}']")), json!([digits]));
    let refused = refusal("a.yaml", &format!("a: 1\nb: {digits}"));
    assert!(refused.starts_with("a.yaml:2") && refused.contains("rounded"), "{refused}");
}
