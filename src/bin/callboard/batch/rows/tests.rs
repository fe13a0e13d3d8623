//! Files as people save them.

use std::io::Cursor;

use callboard::{Value, json};

use super::Rows;
use super::lines::LineReader;
use crate::args::{CsvArgs, DecimalMark};

/// Each row's line, with its input or else its fault.
fn read_with(
    extension: &str,
    csv: CsvArgs,
    file: impl AsRef<[u8]>,
) -> Result<Vec<(usize, Value)>, String> {
    let lines = LineReader::new(Box::new(Cursor::new(file.as_ref().to_vec())), None, 100);
    let rows =
        lines.and_then(|lines| Rows::of(lines, extension, csv)).map_err(|e| e.to_string())?;
    rows.map(|row| {
        row.map(|row| (row.line, row.fault.map_or(row.input.json().clone(), Value::from)))
    })
    .collect::<Result<_, _>>()
    .map_err(|error| error.to_string())
}

fn read(extension: &str, file: impl AsRef<[u8]>) -> Result<Vec<(usize, Value)>, String> {
    read_with(extension, CsvArgs::default(), file)
}

fn header_at(line: usize) -> CsvArgs {
    CsvArgs { header_line: line.try_into().ok(), decimal: None }
}

fn says(fault: &Value, words: &str) -> bool {
    fault.as_str().is_some_and(|fault| fault.contains(words))
}

#[test]
fn every_way_of_saving_a_table_gives_the_same_rows_with_their_own_lines() {
    let rows = [json!({ "id": "1", "text": "a, b; c" }), json!({ "id": "02", "text": "é" })];
    for (file, lines) in [
        ("id,text\n1,\"a, b; c\"\n02,é", [2, 3]),
        ("\u{feff}id,text\r\n1,\"a, b; c\"\r\n\r\n02,é\r\n", [2, 4]),
        ("\n id , text \n\n1,\"a, b; c\"\n,\n  \n02,é\n\n", [4, 7]),
        ("id;text\n1;\"a, b; c\"\n02;é\n", [2, 3]),
        ("id| text\n1| a, b; c\n02| é\n", [2, 3]),
        ("\"id\", \"text\"\n1, \"a, b; c\"\n02, é\n", [2, 3]),
        ("id,text\n1, \"a, b; c\"\n02,é\n", [2, 3]),
        ("id,text\r1,\"a, b; c\"\r\n\"02\",é\n", [2, 3]),
        ("id\ttext\n1\ta, b; c\n02\té\n", [2, 3]),
        ("sep=|\r\nid|text\r\n1|a, b; c\r\n02|é\r\n", [3, 4]),
        ("Tickets\n\nid,text\n1,\"a, b; c\"\n02,é\n", [4, 5]),
        ("Tickets;\n;\nid;text\n1;\"a, b; c\"\n02;é\n", [4, 5]),
        ("# saved today, by me\nid,text\n1,\"a, b; c\"\n02,é\n", [3, 4]),
        ("id,text\r1,\"a, b; c\"\r02,é\r", [2, 3]),
        ("id,text\r\r\n1,\"a, b; c\"\r\r\n02,é\r\r\n", [2, 3]),
        ("Report:,May\n,\nid,text\n1,\"a, b; c\"\n02,é\n", [4, 5]),
        ("Tickets, May\n\nid;text\n1;\"a, b; c\"\n02;é\n", [4, 5]),
        ("id,text,\n1,\"a, b; c\",,\n02,é\n", [2, 3]),
    ] {
        let expected = Vec::from_iter(lines.into_iter().zip(rows.clone()));
        assert_eq!(read("csv", file), Ok(expected), "{file:?}");
    }
}

#[test]
fn a_quoted_cell_may_span_lines_and_a_column_may_have_no_name() {
    let rows = read("txt", ",text\r\n0,\"a\r\n\r\n\"\"b\"\"\"\r\n1,c").unwrap();
    assert_eq!(rows[0], (2, json!({ "column1": "0", "text": "a\r\n\r\n\"b\"" })));
    assert_eq!(rows[1], (5, json!({ "column1": "1", "text": "c" })));
}

#[test]
fn one_column_is_not_split_at_what_its_cells_hold() {
    let rows = read("csv", "text\na; b\nc\n\"d, e\"\n").unwrap();
    let texts = Vec::from_iter(rows.iter().map(|(_, row)| row["text"].as_str().unwrap()));
    assert_eq!(texts, ["a; b", "c", "d, e"]);
}

#[test]
fn a_line_that_may_be_a_title_is_not_guessed_at() {
    let file = "Tickets\nid;text\n1;a\n";
    assert!(read("csv", file).unwrap_err().contains("give --header-line 2"));
    assert_eq!(
        read_with("csv", header_at(2), file),
        Ok(vec![(3, json!({ "id": "1", "text": "a" }))])
    );
    assert_eq!(read_with("csv", header_at(1), file).unwrap()[1], (3, json!({ "Tickets": "1;a" })));
    assert!(read_with("csv", header_at(9), file).unwrap_err().contains("ends before"));
}

#[test]
fn a_bad_record_is_one_bad_row() {
    let rows = read("csv", b"id,text\n1\n2,a,b\n3,\"a\nb\",c\n4,fine\n5,\"open\nlost\n").unwrap();
    assert!(says(&rows[0].1, "has 1 cell, but the header on line 1 has 2"));
    assert!(says(&rows[1].1, "has 3 cells"));
    assert!(says(&rows[2].1, "runs on to line 5"));
    assert_eq!(rows[3], (6, json!({ "id": "4", "text": "fine" })));
    assert!(says(&rows[4].1, "never closed") && rows[4].0 == 7 && rows.len() == 5);
}

#[test]
fn a_bad_json_line_is_one_bad_row() {
    let long = "x".repeat(500);
    let rows =
        read("", format!("\u{feff}{{\"a\":1}}\r\n\r\n{{oops\n\"{long}\"\n{{\"a\":2}}")).unwrap();
    assert_eq!((&rows[0], &rows[3]), (&(1, json!({ "a": 1 })), &(5, json!({ "a": 2 }))));
    assert!(says(&rows[1].1, "not valid JSON: key must be a string at column 2") && rows[1].0 == 3);
    assert!(says(&rows[2].1, "limits.payload-bytes (100 bytes)"));
}

#[test]
fn a_file_that_cannot_be_used_is_refused_with_the_cause() {
    let endless = format!("a,b\n1,\"{}", "x\n".repeat(100));
    for (extension, file, cause) in [
        ("csv", &b"id,text,id\n1,2,3\n"[..], "two columns are called 'id'"),
        ("csv", b"i\0d\0", "--encoding utf-16le"),
        ("csv", b"id\n1\ncaf\xe9\n", "line 3 is not UTF-8 text; name its encoding"),
        ("pdf", b"%PDF-1.4\n%\xe2", "--attach"),
        ("csv", endless.as_bytes(), "line 2 is larger than limits.payload-bytes"),
        ("xlsx", b"PK\x03\x04", "spreadsheet"),
        ("json", b"[{\"a\":1},{\"a\":2}", "never closed"),
        ("json", b"```json\n[\n{}\n]\n```", "Markdown fence"),
        ("jsonl", b"[1,2]\n[3,4]", "line 2 has text after the JSON array"),
        ("json", b"{\n  \"a\": 1\n}", "indented JSON"),
    ] {
        let error = read(extension, file).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn an_empty_file_has_no_rows() {
    for (extension, file) in [("csv", ""), ("csv", "id,text\n"), ("jsonl", "\n\n"), ("", "")] {
        assert_eq!(read(extension, file), Ok(Vec::new()));
    }
}

#[test]
fn a_line_with_no_end_is_refused_at_the_limit() {
    let first_row = |extension| {
        let lines = LineReader::new(Box::new(std::io::repeat(b'x')), None, 100).unwrap();
        Rows::of(lines, extension, CsvArgs::default()).and_then(|mut rows| rows.next().transpose())
    };
    assert!(first_row("csv").err().unwrap().to_string().contains("limits.payload-bytes"));
    assert!(first_row("jsonl").unwrap().unwrap().fault.unwrap().contains("limits.payload-bytes"));
}

#[test]
fn a_point_that_may_mark_thousands_is_not_guessed_at() {
    let cell = |decimal, text: &str| {
        let csv = CsvArgs { header_line: None, decimal };
        let (_, row) = read_with("csv", csv, format!("id;sum\n1;{text}\n")).unwrap().remove(0);
        row.get("sum").cloned().unwrap_or(row)
    };
    assert!(says(&cell(None, "-1.200"), "'-1.200' may mark thousands"));
    assert_eq!(cell(Some(DecimalMark::Point), "1.200"), "1.200");
    assert_eq!(read("csv", "id,sum\n1,1.200").unwrap()[0].1["sum"], "1.200");
    for (text, number) in [
        ("1.200", "1200"),
        ("-12,5", "-12.5"),
        ("1.200.300,50", "1200300.50"),
        ("1\u{a0}200,5", "1200.5"),
    ] {
        assert_eq!(cell(Some(DecimalMark::Comma), text), number);
    }
    for text in
        ["0.125", "1234.567", "1.5", "007", "192.168.100.200", "555 123 456", "1,2,3", "a,5"]
    {
        assert_eq!(
            (cell(None, text), cell(Some(DecimalMark::Comma), text)),
            (json!(text), json!(text))
        );
    }
}

#[test]
fn a_title_of_several_cells_is_not_taken_for_the_header() {
    for title in ["Report:,Tickets,", "Tickets,May,", "Tickets,May", "Tickets,,May", ",Tickets,"] {
        let file = format!("{title}\nid,name,text\n1,Ada,late\n");
        assert!(read("csv", &file).unwrap_err().contains("--header-line 2 if so"), "{title}");
    }
    for (file, columns) in [
        ("name,text,\nAda,late,\nBob,fine,note\nCy,fine,\n", 2),
        (",name\nfirst,Ada\nsecond,Bob\n", 2),
        ("name,tags\nAda,a;b;c\nBob,d;e;f\n", 2),
        ("Name:,Town:\nAda,Rome\n", 2),
    ] {
        let (line, row) = read("csv", file).unwrap().remove(0);
        assert_eq!((line, row.as_object().unwrap().len()), (2, columns), "{file}");
    }
}

#[test]
fn a_stray_quote_costs_only_its_own_row() {
    for later in ["my 5\" phone", "screen 5\"", "\"a, b\"", "plain"] {
        let rows = read("csv", format!("id,text\n1,\"Broken\n2,fine\n3,{later}\n4,ok\n")).unwrap();
        assert!(says(&rows[0].1, "never closed"), "{later}");
        let ids = Vec::from_iter(rows[1..].iter().map(|(line, row)| (*line, row["id"].clone())));
        assert_eq!(ids, [(3, json!("2")), (4, json!("3")), (5, json!("4"))], "{later}");
    }
}

#[test]
fn the_items_of_an_array_are_rows_however_it_is_laid_out() {
    let items = json!([{ "a": "],\\\"[", "b": [1, {}] }, 7, "x"]);
    for (file, lines) in [(format!("{items}"), [1, 1, 1]), (format!("{items:#}\r\n"), [2, 9, 10])] {
        let expected = lines.into_iter().zip(items.as_array().unwrap().clone());
        assert_eq!(read("json", file), Ok(Vec::from_iter(expected)));
    }
    let rows = read("", "[\n{oops},\n{\"a\":1},\n]").unwrap();
    assert!(says(&rows[0].1, "not valid JSON") && rows[1..] == [(3, json!({ "a": 1 }))]);
    assert_eq!(read("json", "[ ]"), Ok(Vec::new()));
}

#[test]
fn line_endings_that_would_hide_rows_are_refused() {
    for file in ["id,t\r1,a\r2,b\n3,c\n", "id,t\r,x\n1,a\r,y\n2,b\r,z\n"] {
        assert!(read("csv", file).unwrap_err().contains("one kind of line ending"), "{file:?}");
    }
    assert_eq!(read("csv", "id,t\r1,\"a\nb\"\r"), Ok(vec![(2, json!({ "id": "1", "t": "a\nb" }))]));
}
