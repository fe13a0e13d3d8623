//! Images, PDFs and text files, from a message to the model and into the store.

use std::convert::Infallible;

use callboard::*;

use crate::support::*;

/// A PNG of 1280 by 720, as far as that is checked. Its data is `letter`, over and over.
pub fn picture(letter: u8, bytes: usize) -> Attachment {
    let header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x05\0\0\0\x02\xD0";
    Attachment::from_bytes("photo.png", [&header[..], &vec![letter; bytes], b"IEND"].concat())
        .unwrap()
}

pub fn data(file: &Attachment) -> String {
    json!(file)["data"].as_str().unwrap().into()
}

/// How often the model's latest request has `file`.
pub fn times_sent(model: &MockModel, file: &Attachment) -> usize {
    model.requests().pop().unwrap().body.to_string().matches(&data(file)).count()
}

async fn agreeable() -> MockModel {
    MockModel::replying([ModelReply::text("Nice.")]).await
}

fn node(kind: &str, model: &MockModel, options: Value) -> Value {
    let config = merged(model.config(json!({ "attach": "${payload.files}" })), options);
    json!({ "nodeId": "model", "type": kind, "config": config })
}

fn with(files: Value) -> Value {
    json!({ "message": "Look", "sessionId": "s", "files": files })
}

async fn succeeds(runtime: &Runtime, flow: &Workflow, input: Value) -> RunReport {
    let report = in_time(runtime.run(flow, input)).await.unwrap();
    assert_eq!(report.status, RunStatus::Success, "{:?}", report.error);
    report
}

fn camera(file: impl Fn(u8) -> Attachment + Send + Sync + 'static) -> Function {
    Function::new("shoot", "", move |arguments: Value, _| {
        let shot = file(arguments["n"].as_u64().unwrap_or_default() as u8);
        async move { Ok::<_, Infallible>(json!({ "zoom": 2, "shot": shot })) }
    })
}

#[tokio::test]
async fn files_come_from_the_builder_and_from_each_message() {
    let model = agreeable().await;
    let notes = Attachment::from_bytes("notes.txt", b"\xFF\xFE\xE9\0").unwrap();
    let call = model.node().attach(notes).attach_from("${payload.files}");
    let runtime = runtime();
    let call = runtime.spawn(call).unwrap();
    let photo = picture(1, 9);
    call.send(with(json!([photo]))).await.unwrap();
    call.send(json!({ "message": "No photo" })).await.unwrap();

    let heard = |number: usize| model.requests()[number].body["messages"][0]["content"].clone();
    let (notes, url) = ("<file name=\"notes.txt\">\né\n</file>", data(&photo));
    let expected = json!([
        { "type": "text", "text": notes },
        { "type": "image_url", "image_url": { "url": format!("data:image/png;base64,{url}") } },
        { "type": "text", "text": "Look" },
    ]);
    assert_eq!([heard(0), heard(1)], [expected, format!("{notes}\nNo photo").into()]);
}

#[tokio::test]
async fn a_bad_file_fails_its_message_unsent_and_no_path_in_one_is_opened() {
    let model = agreeable().await;
    let torn = json!({ "name": "torn.pdf", "mediaType": "application/pdf", "data": "JVBERi0x" });
    let pdf = Attachment::from_bytes("a.pdf", "%PDF-1.4\n%%EOF").unwrap();
    let secret = Attachment::from_bytes("a.txt", "top secret").unwrap();
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/README.md");
    let mut settings = Settings::default();
    settings.set("llm.deny-input-patterns", "secret").unwrap();
    let runtime = Runtime::builder().settings(settings).start().unwrap();
    for (options, files, cause) in [
        (json!({}), json!([torn]), "attach: the file 'torn.pdf' is damaged"),
        (json!({}), json!(path), "never opened"),
        (json!({}), json!([{ "path": path }]), "never opened"),
        (json!({}), json!([secret]), "deny-input-patterns"),
        (json!({ "prompt": "See ${payload}" }), json!([picture(1, 900)]), "as base64 text"),
        (json!({ "attach": "${payload.file}" }), json!([]), "payload.file"),
        (json!({ "provider": "ollama" }), json!([pdf]), "'a.pdf' (1 page) cannot be sent"),
    ] {
        for kind in ["LLM_CALL", "AGENT"] {
            let flow = workflow(node(kind, &model, options.clone()));
            let error = runtime.run(&flow, with(files.clone())).await.unwrap().error.unwrap();
            assert!(error.contains(cause), "{error}");
        }
    }
    assert_eq!(model.calls(), 0);
    for (attach, fault) in [
        ("scans/${payload.name}", "never opened"),
        ("payload.files", "did you mean ${payload.files}?"),
        ("missing.png", "the file 'missing.png' cannot be read"),
    ] {
        let text = node("LLM_CALL", &model, json!({ "attach": attach })).to_string();
        let error = Workflow::parse("a.json", &text).unwrap_err().to_string();
        assert!(error.contains(fault), "{error}");
    }
}

#[tokio::test]
async fn a_large_file_reserves_no_more_than_its_pixels() {
    let model = agreeable().await;
    let call = model.node().attach_from("${payload.files}").max_tokens(10);
    let call = call.budget(Budget::new().max_tokens(20_000));
    let runtime = runtime();
    let call = runtime.spawn(call).unwrap();
    let input = with(json!([picture(1, 100_000)]));
    model.hold();
    let release = async {
        eventually(async || model.in_flight() == 2).await;
        model.release();
    };
    let (first, second, ()) = tokio::join!(call.send(input.clone()), call.send(input), release);
    assert!(first.is_ok() && second.is_ok());
}

#[tokio::test]
async fn a_tools_image_is_shown_set_aside_and_read_back() {
    let model = MockModel::with(|request, number| {
        let first_result = request["messages"][2]["content"].as_str().unwrap_or_default();
        match (number, first_result.split('"').nth(3)) {
            (0..4, _) => ModelReply::call("shoot", json!({ "n": number })),
            (4, id) => ModelReply::call("read_result", json!({ "id": id })),
            _ => ModelReply::text("Done."),
        }
    })
    .await;
    let runtime = Runtime::builder().function(camera(|n| picture(n, 30_000))).start().unwrap();
    let options = json!({ "functions": ["shoot"], "context": { "window": 5_000 } });
    let report =
        succeeds(&runtime, &workflow(node("AGENT", &model, options)), with(json!([]))).await;

    let first = data(&picture(0, 30_000));
    let has_first =
        model.requests().into_iter().map(|it| it.body.to_string().matches(&first).count());
    let has_first = Vec::from_iter(has_first);
    assert_eq!([has_first[1], has_first[4], has_first[5]], [1, 0, 1]);
    assert_eq!(
        report.output().unwrap()["toolCalls"][0]["text"],
        "{\"zoom\":2,\"shot\":{\"name\":\"photo.png\",\"mediaType\":\"image/png\"}}\n[File 'photo.png' (1280x720)]"
    );
}

#[tokio::test]
async fn an_earlier_messages_image_is_set_aside_and_the_latest_stays() {
    let model = agreeable().await;
    let runtime = Runtime::builder().function(camera(|n| picture(n, 9))).start().unwrap();
    let options = json!({ "functions": ["shoot"], "memory": { "sessionId": "s" }, "context": { "window": 5_000 } });
    let flow = workflow(node("AGENT", &model, options));
    for number in 0..6 {
        succeeds(&runtime, &flow, with(json!([picture(number, 9)]))).await;
    }
    assert_eq!([0, 5].map(|number| times_sent(&model, &picture(number, 9))), [0, 1]);
    let first = model.requests().pop().unwrap().body["messages"][0]["content"].to_string();
    assert!(
        first.contains("Look\\n[Files set aside, 'photo.png' (1280x720): read_result"),
        "{first}"
    );
}

#[tokio::test]
async fn another_model_sees_the_files_of_the_history_the_input_and_a_tool_in_a_replay_and_a_test() {
    let model = MockModel::with(|request, _| match request.to_string().contains("zoom") {
        false if request["messages"][2].is_object() => ModelReply::call("shoot", json!({ "n": 3 })),
        _ => ModelReply::text("Nice."),
    })
    .await;
    let store = TestStore::postgres_or_memory();
    let runtime = Runtime::builder().function(camera(|n| picture(n, 9_000))).store(store.open());
    let runtime = runtime.start().unwrap();
    let on = |name: &str| {
        let options =
            json!({ "model": name, "functions": ["shoot"], "memory": { "sessionId": "s" } });
        workflow(node("AGENT", &model, options))
    };
    succeeds(&runtime, &on("m"), with(json!([picture(1, 9_000)]))).await;
    let ran = succeeds(&runtime, &on("m"), with(json!([picture(2, 9_000)]))).await;
    assert_replays(&runtime, &on("m"), &ran).await;
    let sent = || (model.calls(), [1, 2, 3].map(|n| times_sent(&model, &picture(n, 9_000))));
    assert_eq!(sent(), (3, [1, 1, 1]));

    let options = ReplayOptions::default().workflow(&on("other"));
    let replay = in_time(runtime.replay_with(&ran.run_id, options)).await.unwrap();
    assert_eq!((replay.same, sent()), (true, (5, [1, 1, 1])));
    let test = saved_test(&replay, &on("other")).0.real_models();
    in_time(runtime.test(&test)).await.unwrap().assert_passed();
    assert_eq!(sent(), (7, [1, 1, 1]));
}

#[tokio::test]
async fn a_model_that_reads_only_text_is_told_of_a_tools_image() {
    let model = MockModel::with(|request, number| match number {
        _ if request.to_string().contains("image_url") => {
            ModelReply::error(404, "No endpoints found that support image input")
        }
        0 => ModelReply::call("shoot", json!({})),
        _ => ModelReply::text("Done."),
    })
    .await;
    let runtime = Runtime::builder().function(camera(|n| picture(n, 9))).start().unwrap();
    let flow = workflow(node("AGENT", &model, json!({ "functions": ["shoot"] })));
    succeeds(&runtime, &flow, with(json!([]))).await;
    assert!(model.requests()[2].body.to_string().contains("the model takes no images"));

    let refused = runtime.run(&flow, with(json!([picture(1, 9)]))).await.unwrap();
    assert!(refused.error.unwrap().contains("cannot be sent: the model takes no images"));
    assert_eq!(model.calls(), 3);
}

#[tokio::test]
async fn an_applications_model_gets_the_files_and_is_charged_their_pixels() {
    struct Mirror;

    impl ChatModel for Mirror {
        async fn reply(&self, chat: Chat) -> Result<ChatReply, ModelError> {
            assert_eq!(chat.turns[0].files(), [picture(1, 100_000)]);
            Ok(ChatReply::text("Nice."))
        }
    }

    let runtime = Runtime::builder().model("mirror", Mirror).start().unwrap();
    let call = LlmCall::new(Provider::Custom, "mirror").attach(picture(1, 100_000));
    let reply = runtime.spawn(call).unwrap().send(json!({})).await.unwrap();
    assert!((1_196..1_300).contains(&reply.usage.input_tokens), "{reply:?}");
}

#[cfg(feature = "sqlite")]
mod stored {
    use super::*;

    const BYTES: usize = 120_000;

    /// About how many copies of `picture(letter, BYTES)` the store has.
    fn copies(store: &TestStore, letter: u8) -> usize {
        let piece = &data(&picture(letter, 300))[100..300];
        let pieces: usize = store.contents().iter().map(|it| it.matches(piece).count()).sum();
        (pieces as f64 * 150.0 / BYTES as f64).round() as usize
    }

    #[tokio::test]
    async fn no_step_copies_a_file_and_forgetting_erases_it() {
        let folder = tempfile::tempdir().unwrap();
        let store = TestStore::postgres_or_sqlite(folder.path().join("store.db"));
        let start = || Runtime::builder().store(store.open()).start().unwrap();
        let model = agreeable().await;
        let flow = workflow(node("AGENT", &model, json!({ "memory": { "sessionId": "s" } })));
        let photo = picture(1, BYTES);
        let runtime = start();
        let mut last = succeeds(&runtime, &flow, with(json!([photo]))).await;
        for _ in 0..4 {
            last = succeeds(&runtime, &flow, with(json!([]))).await;
        }
        assert_eq!(times_sent(&model, &photo), 1);
        let steps = runtime.steps(&last.run_id).await.unwrap();
        let asked = steps.iter().find(|step| step.kind == StepKind::Model).unwrap().request.get();
        assert!(asked.contains("photo.png") && asked.len() < 2_000, "{asked}");
        for (text, runs) in [(&data(&photo)[100..108], 0), ("photo.png", 1)] {
            let found = runtime.runs(RunFilter::default().search(text)).await.unwrap();
            assert_eq!(found.len(), runs);
        }
        // Forgetting something else empties SQLite's log.
        runtime.forget(ConversationFilter::session("other")).await.unwrap_err();
        assert_eq!(copies(&store, 1), 1);

        runtime.forget(ConversationFilter::session("s")).await.unwrap();
        assert_eq!(copies(&store, 1), 0);
    }

    #[tokio::test]
    async fn a_resumed_run_sends_the_same_files_though_the_path_is_gone() {
        let folder = tempfile::tempdir().unwrap();
        let store = TestStore::postgres_or_sqlite(folder.path().join("store.db"));
        let start = || {
            Runtime::builder()
                .store(store.open())
                .function(camera(|n| picture(n, 9)))
                .start()
                .unwrap()
        };
        let shoot = |n| ModelReply::call("shoot", json!({ "n": n }));
        let model = MockModel::replying([shoot(3), shoot(4), ModelReply::text("Done.")]).await;
        let options = json!({
            "attach": ["${payload.files}", "logo.png"], "functions": ["shoot"], "memory": { "sessionId": "s" },
            "requireApproval": [{ "tool": "shoot", "when": "arguments.n == 4" }],
        });
        let [logo, file] = ["logo.png", "flow.json"].map(|name| folder.path().join(name));
        std::fs::write(&logo, picture(1, 9).to_bytes()).unwrap();
        std::fs::write(&file, node("AGENT", &model, options).to_string()).unwrap();
        let flow = Workflow::from_file(file).unwrap();
        std::fs::remove_file(logo).unwrap();

        let first = start();
        let mut run = first.start(&flow, with(json!([picture(2, 9)]))).await.unwrap();
        let waiting = in_time(run.settle()).await;
        run.detach();
        first.shutdown().await;

        let second = start();
        let resumed = second.answer(&waiting.inputs[0].id, "approve", &operator()).await.unwrap();
        assert_eq!(in_time(resumed.unwrap().finish()).await.status, RunStatus::Success);
        succeeds(&second, &flow, with(json!([]))).await;
        assert_eq!([1, 2, 3, 4].map(|letter| times_sent(&model, &picture(letter, 9))), [1; 4]);
        assert!(model.requests()[2].body.to_string().contains(&data(&picture(1, 9))));
    }
}

#[cfg(all(unix, feature = "cli"))]
#[tokio::test]
async fn a_run_with_files_is_shown_without_their_data_and_replayed_with_it() {
    let model = agreeable().await;
    let options = json!({ "memory": { "sessionId": "s" } });
    let project = crate::cli::harness::Project::with(&node("AGENT", &model, options));
    project.write("input.json", with(json!([picture(1, 50_000)])).to_string());
    let report = project.run("run flow.json --json --input @input.json").await.exits(0).json();
    let run = report["runId"].as_str().unwrap();
    let shown = project.run(&format!("show {run} --full")).await;
    let shown = shown.shows("[photo.png, image/png, 50028 bytes]").shows("[50028 bytes]");
    assert!(shown.stdout.len() < 3_000, "{shown:?}");

    let next =
        project.run("run flow.json --json --session s --message Again").await.exits(0).json();
    for run in [run, next["runId"].as_str().unwrap()] {
        project.run(&format!("replay {run} --save saved.test.yaml")).await.exits(0);
        project.run("test saved.test.yaml").await.exits(0);
        std::fs::remove_file(project.path("saved.test.yaml")).unwrap();
    }
    assert_eq!(model.calls(), 2);
}
