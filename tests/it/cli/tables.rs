//! Files in and a table out: `--attach`, `--each FOLDER` and `--out`.

use callboard::{Value, json};
use rustix::process::Signal;

use super::harness::Project;
use super::llm;
use crate::support::*;

/// Without its byte-order mark, and with plain line ends.
fn table(project: &Project) -> String {
    let text = std::fs::read_to_string(project.path("out.csv")).unwrap();
    text.strip_prefix('\u{feff}').unwrap().replace("\r\n", "\n")
}

fn mapper(mapping: Value) -> Project {
    Project::with(&json!({ "type": "MAPPER", "config": { "mapping": mapping } }))
}

#[tokio::test]
async fn attached_files_join_the_input() {
    let project = Project::with(&json!({ "type": "API_TRIGGER" }));
    project.write("a.txt", "Ada");
    project.write("b.txt", b"\xe9");
    let attach = "run flow.json -m hi --json --attach a.txt --attach b.txt";
    project.run(attach).await.exits(2).notes("b.txt: ").notes("--encoding");
    let report = project.run(&format!("{attach} --encoding latin1")).await.exits(0).json();
    let file = |name, data| json!({ "name": name, "mediaType": "text/plain", "data": data });
    let input = &report["results"][0]["payload"];
    assert_eq!(input["files"], json!([file("a.txt", "QWRh"), file("b.txt", "w6k=")]));
    assert_eq!(input["message"], "hi");
    project.run("run flow.json --attach gone.pdf").await.exits(2).notes("gone.pdf");
    project.run("run flow.json --attach a.txt --input 7").await.exits(2).notes("an object");
}

#[tokio::test]
async fn each_file_of_a_folder_is_a_row_and_a_bad_one_fails_alone() {
    let project = mapper(json!({ "base64": "payload.files[0].data" }));
    std::fs::create_dir_all(project.path("in/sub")).unwrap();
    let large = "x".repeat(900);
    for (name, content) in [
        ("é.txt", "Ada"),
        ("a.pdf", "not one"),
        ("b.txt", ""),
        ("c.txt", &large),
        (".DS_Store", "x"),
        ("Thumbs.db", "x"),
    ] {
        project.write(&format!("in/{name}"), content);
    }
    let each = "run flow.json --each in --out out.csv --set limits.payload-bytes=1000";
    let ended = project.run(each).await.exits(1).notes("4 rows, 3 failed").notes("1 subfolder");
    let shown =
        json!({ "name": "é.txt", "files": [{ "name": "é.txt", "mediaType": "text/plain" }] });
    assert_eq!(ended.json_lines()[3]["input"], shown);
    let expected = "name,base64,status,error,cost
a.pdf,,FAILURE,a.pdf: the file is damaged: it is not a PDF,0
b.txt,,FAILURE,b.txt: the file is empty,0
c.txt,,FAILURE,c.txt: in base64 the file exceeds limits.payload-bytes (1000),0
é.txt,QWRh,SUCCESS,,0
";
    assert_eq!(table(&project), expected);

    std::fs::rename(project.path("in/é.txt"), project.path("in/renamed.txt")).unwrap();
    project.write("in/b.txt", "Bob");
    project.run(&format!("{each} --resume")).await.exits(1).notes("2 failed, 1 from before");
}

#[tokio::test]
async fn a_table_keeps_the_columns_and_delimiter_and_holds_no_formula() {
    let project = mapper(json!({ "id": "payload.text", "half": "-0.5", "list": "{1, 2}" }));
    project.write("rows.csv", "id;status;text;sum\n1;open;=1+1;1.200,5\n2;é;\" @a;b\";-3\n");
    project.run("run flow.json --each rows.csv --out out.csv --decimal comma").await.exits(0);
    let expected = "id;input.status;text;sum;data.id;half;list;status;error;cost
1;open;'=1+1;1.200,5;'=1+1;-0,5;[1,2];SUCCESS;;0
2;é;\"' @a;b\";-3;\"' @a;b\";-0,5;[1,2];SUCCESS;;0
";
    assert_eq!(table(&project), expected);
}

#[tokio::test]
async fn a_table_is_whole_after_a_kill_and_a_resume() {
    let model = MockModel::echo().await;
    let prices = json!({ "prices": { "input": 50_000, "output": 100_000 } });
    let project = Project::with(&llm("ask", &model, prices));
    project.write("rows.json", r#"[{"message": "a"}, {"message": "b", "more": 1}]"#);
    let each = "run flow.json --each rows.json --out out.csv";
    project.run(&format!("{each} --limit 1")).await.exits(0);
    let trial = "message,content,status,error,cost\na,echo: a,SUCCESS,,1\n";
    model.hold();
    let process = project.start(&format!("{each} --resume"));
    eventually(async || model.calls() == 2).await;
    process.signal(Signal::KILL);
    process.end().await;
    assert_eq!(table(&project), trial);

    model.release();
    project.run(&format!("{each} --resume")).await.exits(0);
    let whole =
        "message,more,content,status,error,cost\na,,echo: a,SUCCESS,,1\nb,1,echo: b,SUCCESS,,";
    assert!(table(&project).starts_with(whole), "{}", table(&project));
}

#[tokio::test]
async fn a_resume_that_is_stopped_takes_no_answer_out_of_the_table() {
    let model = MockModel::echo().await;
    let project = Project::with(&llm("ask", &model, json!({})));
    let each = "run flow.json --each rows.csv --out out.csv --parallel 1 --resume";
    project.write("rows.csv", "message\npaid\n");
    project.run(each).await.exits(0);
    project.write("rows.csv", "message\nnew\nnewer\npaid\n");
    model.hold();
    let process = project.start(each);
    eventually(async || model.calls() == 2).await;
    process.signal(Signal::INT);
    process.end().await.exits(130).notes("out.csv is left as it was");
    assert!(table(&project).contains("echo: paid"));
}

#[tokio::test]
async fn another_attached_file_is_an_edit_of_the_workflow() {
    let model = MockModel::echo().await;
    let project = Project::with(&llm("ask", &model, json!({ "attach": ["rules.txt"] })));
    let each = "run flow.json --each rows.csv --resume";
    project.write("rows.csv", "message\na\n");
    project.write("rules.txt", "Be brief.");
    project.run(each).await.exits(0);
    for (rules, calls) in [("Be brief.", 1), ("Be kind.", 2)] {
        project.write("rules.txt", rules);
        project.run(&format!("{each} --redo workflowEdited")).await.exits(0);
        assert_eq!(model.calls(), calls);
    }
}

#[tokio::test]
async fn a_table_that_would_harm_the_input_or_cannot_be_written_is_refused_at_once() {
    let project = Project::with(&json!({ "type": "API_TRIGGER" }));
    std::fs::create_dir(project.path("in")).unwrap();
    project.write("in/rows.csv", "id\n1\n");
    std::os::unix::fs::symlink("in/rows.csv", project.path("link.csv")).unwrap();
    for (flags, cause) in [
        ("in/rows.csv --out ./in/../in/rows.csv", "that is the input"),
        ("in/rows.csv --out link.csv", "that is the input"),
        ("in --out in/out.csv", "in the input folder"),
        ("in --out out.xlsx", ".csv or .tsv"),
        ("in --out gone/out.csv", "cannot be written"),
    ] {
        project
            .run(&format!("run flow.json --each {flags}"))
            .await
            .exits(2)
            .prints("")
            .notes(cause);
    }
}

#[tokio::test]
async fn the_invoices_example_turns_its_folder_into_a_table() {
    let project = Project::new();
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");
    std::os::unix::fs::symlink(examples, project.path("examples")).unwrap();
    let each = "run examples/invoices.yaml --each examples/invoices --out out.csv --max-cost 2";
    project.run(&format!("{each} --script examples/invoices.script.yaml")).await.exits(0);
    let start = "name,supplier,date,total,currency,status,error,cost\nhosting.txt,Scripted Café,";
    assert!(table(&project).starts_with(start), "{}", table(&project));

    // This model says what kind of file it was shown.
    let model = MockModel::with(|request, _| {
        let request = request.to_string();
        let mut signs = ["data:application/pdf", "data:image/png", "Northwind"].into_iter();
        let seen = signs.find(|sign| request.contains(sign));
        let answer = json!({ "supplier": seen, "date": null, "total": 1.5, "currency": "EUR" });
        ModelReply::text(answer.to_string())
    })
    .await;
    project.run(&format!("{each} --model openai:gpt-5 --base-url {}", model.url)).await.exits(0);
    let table = table(&project);
    let rows = Vec::from_iter(table.lines().skip(1).map(|row| row.rsplit_once(',').unwrap().0));
    assert_eq!(
        rows,
        [
            "hosting.txt,Northwind,,1.5,EUR,SUCCESS,",
            "lunch.pdf,data:application/pdf,,1.5,EUR,SUCCESS,",
            "stationery.png,data:image/png,,1.5,EUR,SUCCESS,",
        ]
    );
    let guide = include_str!("../../../docs/guides/folder-to-table.md");
    assert!(guide.contains(include_str!("../../../examples/invoices.yaml")));
}

#[tokio::test]
async fn files_that_no_model_is_shown_get_a_warning() {
    let model = MockModel::echo().await;
    let project = Project::with(&llm("ask", &model, json!({ "prompt": "Well?" })));
    std::fs::create_dir(project.path("in")).unwrap();
    project.write("in/a.txt", "Ada");
    for flag in ["--each in", "--attach in/a.txt"] {
        project.run(&format!("run flow.json {flag}")).await.exits(0).notes("no model is shown");
    }
}

#[tokio::test]
async fn a_mappers_field_that_is_called_data_is_a_column_like_any_other() {
    let mapping = json!({ "verdict": "'fine'", "data": "payload" });
    let project = Project::with(&json!({ "type": "MAPPER", "config": { "mapping": mapping } }));
    project.write("rows.csv", "id\n7\n");
    project.run("run flow.json --each rows.csv --out out.csv").await.exits(0);
    let table = std::fs::read_to_string(project.path("out.csv")).unwrap();
    assert!(table.contains("verdict,data,status") && table.contains("fine"), "{table}");
}
