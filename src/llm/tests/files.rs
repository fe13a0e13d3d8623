//! Images and PDFs on the wire, and the providers' limits on them.

use super::*;
use crate::attachment::Attachment;
use crate::attachment::tests::{pdf, png};

fn image(side: u32, filler: usize) -> Attachment {
    Attachment::from_bytes("a.png", png(side, side, filler)).unwrap()
}

fn document(pages: usize) -> Attachment {
    Attachment::from_bytes("scan", pdf(pages)).unwrap()
}

fn said(content: Value) -> Arc<Turn> {
    Turn::from_json(&json!({ "content": content })).unwrap().into()
}

fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

/// A round whose first result has `file`.
fn round(file: &Attachment) -> [Arc<Turn>; 3] {
    let calls = json!([{ "tool": "look", "id": "c1" }, { "tool": "look", "id": "c2" }]);
    [
        json!({ "role": "assistant", "actions": calls }),
        json!({ "role": "tool", "toolCallId": "c1", "content": [text("Here"), file] }),
        json!({ "role": "tool", "toolCallId": "c2", "content": "None" }),
    ]
    .map(|turn| Turn::from_json(&turn).unwrap().into())
}

fn url(file: &Attachment) -> String {
    format!("data:{};base64,{}", file.media_type, file.data)
}

fn source(file: &Attachment) -> Value {
    json!({ "type": "base64", "media_type": file.media_type, "data": file.data })
}

#[test]
fn a_users_files_keep_their_places_in_the_text() {
    let (image, pdf) = (image(9, 0), document(1));
    let turns = [said(json!([text("Is"), image, text("in"), pdf]))];
    assert_eq!(
        sent(&chat(), &ask(&turns))["messages"][0]["content"],
        json!([
            text("Is"), { "type": "image_url", "image_url": { "url": url(&image) } },
            text("in"), { "type": "file", "file": { "filename": "scan.pdf", "file_data": url(&pdf) } },
        ])
    );
    assert_eq!(
        sent(&responses(), &ask(&turns))["input"][0]["content"],
        json!([
            { "type": "input_text", "text": "Is" },
            { "type": "input_image", "detail": "auto", "image_url": url(&image) },
            { "type": "input_text", "text": "in" },
            { "type": "input_file", "filename": "scan.pdf", "file_data": url(&pdf) },
        ])
    );
    assert_eq!(
        sent(&anthropic(), &ask(&turns))["messages"][0]["content"],
        json!([
            text("Is"), { "type": "image", "source": source(&image) },
            text("in"), { "type": "document", "title": "scan.pdf", "source": source(&pdf) },
        ])
    );
    assert_eq!(
        sent(&ollama(), &ask(&[said(json!([image, text("What?"), image]))]))["messages"],
        json!([{ "role": "user", "content": "What?", "images": [image.data, image.data] }])
    );
}

#[test]
fn a_list_that_is_not_made_of_parts_stays_json() {
    let rows = json!([{ "type": "file", "path": "a" }, { "name": "n", "data": 7 }]);
    assert_eq!(said(rows.clone()).content(), rows.to_string());
}

#[test]
fn a_results_files_go_in_it_or_after_all_the_results() {
    let image = image(9, 0);
    let turns = [&[user("Look")][..], &round(&image)].concat();
    assert_eq!(
        sent(&anthropic(), &ask(&turns))["messages"][2]["content"][0]["content"],
        json!([text("Here"), { "type": "image", "source": source(&image) }])
    );
    assert_eq!(sent(&responses(), &ask(&turns))["input"][3]["output"][1]["image_url"], url(&image));
    for route in [chat(), ollama()] {
        let messages = sent(&route, &ask(&turns))["messages"].take();
        assert_eq!([2, 3].map(|at| messages[at]["content"].clone()), ["Here", "None"]);
        let last = messages[4].to_string();
        assert!(last.contains("call c1") && last.contains(&*image.data), "{last}");
        assert_eq!(messages[4]["role"], "user");
    }
}

#[test]
fn the_cache_mark_parts_the_shared_files_from_the_others() {
    let turns = [said(json!([document(1), text("Rules. Row 7"), image(9, 0)]))];
    for (bytes, marked) in [(0, vec![true, false, false]), (6, vec![false, true, false, false])] {
        let shared = Some(SharedStart { turns: 0, bytes, files: 1 });
        let request =
            ChatRequest { caching: Caching { shared, ..Caching::default() }, ..ask(&turns) };
        let body = sent(&anthropic(), &request);
        let blocks = body["messages"][0]["content"].as_array().unwrap();
        assert_eq!(Vec::from_iter(blocks.iter().map(|it| it["cache_control"].is_object())), marked);
        assert!(request.shared_start_id().is_some());
    }
}

#[test]
fn a_file_counts_by_its_pixels_or_pages() {
    for route in [chat(), responses(), anthropic(), ollama()] {
        let counted = |file: Attachment| {
            let turns = [said(json!([file]))];
            ask(&turns).counted_bytes(&route, ask(&turns).encode(&route, Vec::new()).len())
        };
        assert_eq!(counted(image(560, 0)), counted(image(560, 300_000)));
        assert_eq!(counted(image(588, 0)) - counted(image(560, 0)), (21 * 21 - 20 * 20) * 4);
    }
    let body = sent(&ollama(), &ask(&[said(json!([image(560, 300_000)]))]));
    assert_eq!(body["options"], json!({}));
    assert_eq!(said(json!([document(3)])).file_tokens(), 9_000);
}

#[test]
fn what_a_provider_cannot_take_of_a_user_is_refused() {
    for (route, files, why) in [
        (ollama(), vec![document(1)], "'scan' (1 page) cannot be sent: the model takes no PDFs"),
        (anthropic(), vec![image(8_001, 0)], "side above 8000"),
        (anthropic(), vec![image(9, 7_500_000)], "above 7.5 MB"),
        (anthropic(), vec![document(60); 2], "at most 100 pages"),
        (anthropic(), vec![image(9, 0); 101], "at most 100 images"),
        (anthropic(), vec![image(2_001, 0); 21], "at most 20 images if"),
    ] {
        let turns = [said(json!(files))];
        let request = ChatRequest { window: Some(200_000), ..ask(&turns) };
        let refusal = request.check_files(&route).unwrap_err();
        assert!(refusal.contains(why), "{refusal}");
        assert_eq!(request.check_files(&chat()), Ok(()));
    }
}

#[test]
fn a_tools_file_that_cannot_be_sent_is_a_note() {
    let turns = [&[user("Look")][..], &round(&document(2))].concat();
    assert_eq!(ask(&turns).check_files(&ollama()), Ok(()));
    let messages = sent(&ollama(), &ask(&turns))["messages"].take();
    assert!(messages[2]["content"].as_str().unwrap().ends_with("the model takes no PDFs]"));
    assert_eq!(messages.as_array().unwrap().len(), 4);
}

#[test]
fn large_screenshots_stay_within_twenty_and_seldom_void_the_cache() {
    let task = image(9, 3);
    let mut turns = vec![said(json!([task]))];
    let (mut last, mut rewrites) = (Vec::new(), 0);
    for _ in 0..45 {
        turns.extend(round(&image(2_560, 0)));
        let body = sent(&anthropic(), &ask(&turns));
        let messages = body["messages"].as_array().unwrap();
        assert!(body.to_string().matches("\"image\"").count() <= 20);
        assert_eq!(messages[0]["content"][0]["source"], source(&task));
        assert_eq!(messages.last().unwrap()["content"][0]["content"][1]["type"], "image");
        rewrites += usize::from(!messages.starts_with(&last));
        last.clone_from(messages);
    }
    assert_eq!(rewrites, 3);
}

#[test]
fn records_with_a_name_and_data_are_not_taken_for_files() {
    let records = json!([{ "name": "Rossi", "data": "2024-05-01" }]);
    assert_eq!(said(records.clone()).content(), records.to_string());
}
