//! Files in the forms in which people write and save them.

use callboard::{Value, json};

use super::harness::Project;

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn constant(variables: Value) -> Value {
    json!({ "type": "CONSTANT_SOURCE", "config": { "variables": variables } })
}

async fn result(project: &Project, flags: &str) -> Value {
    let report = project.run(&format!("run flow.json --json {flags}")).await.exits(0).json();
    report["results"][0]["payload"].clone()
}

#[tokio::test]
async fn dotenv_values_are_read_as_typed() {
    let lines = [
        ("A=k7Qm$w9Zp42xLr", "k7Qm$w9Zp42xLr"),
        ("B=Corner Shop # a comment", "Corner Shop"),
        ("C=first\r\nC=second", "second"),
        ("export D = it's#1", "it's#1"),
        (r"E=C:\new\tools", r"C:\new\tools"),
        ("F=\"two\nlines, \\\"${A}\\\"\"", "two\nlines, \"${A}\""),
        ("USER=not the one that is set\r\nmy-app=1\r\nG=é", "é"),
    ];
    let names = ["A", "B", "C", "D", "E", "F", "G", "USER"];
    let project =
        Project::with(&constant(Value::from_iter(names.map(|it| (it, format!("${{env.{it}}}"))))));
    let values = lines.iter().map(|(_, value)| *value).chain(["ada"]);
    let expected = Value::from_iter(names.into_iter().zip(values));
    let text = lines.map(|(line, _)| line).join("\r\n");
    for file in [utf16(&text), text.into_bytes()] {
        project.write(".env", file);
        assert_eq!(result(&project, "").await, expected);
    }
}

#[tokio::test]
async fn every_kind_of_file_may_be_utf16() {
    let project = Project::new();
    let ask = json!({ "nodeId": "ask", "type": "LLM_CALL", "config": { "provider": "ollama", "model": "m", "prompt": "${payload.message}" } });
    project.write("flow.json", utf16(&ask.to_string()));
    project.write("script.yaml", utf16("replies: {ask: [déjà]}"));
    project.write("callboard.toml", utf16("[limits]\r\nnodes = 9\r\n"));
    project.write("input.json", utf16(r#"{"message": "é"}"#));
    assert_eq!(
        result(&project, "--script script.yaml --input @input.json").await["content"],
        "déjà"
    );
    project.write("rows.txt", utf16("message\tid\r\né\t1\r\n"));
    let report = project.run("run flow.json --script script.yaml --each rows.txt").await.json();
    assert_eq!(report["input"], json!({ "message": "é", "id": "1" }));
}

#[tokio::test]
async fn rows_that_are_not_utf8_run_only_once_their_encoding_is_named() {
    let project = Project::with(&json!({ "type": "API_TRIGGER" }));
    let early = "1,Ada\r\n".repeat(100);
    project.write("rows.csv", [b"id,name\r\n", early.as_bytes(), b"2,Jos\xe9\x92s\r\n"].concat());
    let each = "run flow.json --each rows.csv --store memory";
    project.run(each).await.exits(2).prints("").notes("line 102").notes("--encoding");
    project.run(&format!("{each} --encoding cp1252")).await.exits(0).shows("José’s");
    project.run(&format!("{each} --encoding euc-jp")).await.exits(2).notes("not EUC-JP");
    project.run(&format!("{each} --encoding ansi")).await.exits(2).notes("windows-1252");
    project.write("rows.csv", "\u{feff}name\nJosé\n");
    project.run(&format!("{each} --encoding cp1252")).await.exits(0).shows("José");
}

#[tokio::test]
async fn a_dollar_sign_before_a_placeholder_is_written_out_or_warned_of() {
    let project = Project::with(&constant(json!({ "a": "${'$'}${start.price}", "b": "$${HOME}" })));
    assert_eq!(
        result(&project, r#"--input {"price":40}"#).await,
        json!({ "a": "$40", "b": "${HOME}" })
    );
    assert_eq!(project.run("check flow.json").await.exits(0).stderr, "");

    project.write("flow.json", constant(json!({ "a": "Is $${start.price} fair?" })).to_string());
    for command in ["check", "run"] {
        let ended = project.run(&format!("{command} flow.json")).await.exits(0);
        ended.notes("flow.json:1: ").notes("${'$'}${start.price}");
    }
}
