//! What is said is stored once.

use callboard::StepKind;

use super::bank::IN_THE_STATEMENT;
use super::*;

/// Every value of every table, as text.
fn stored_text(store: &TestStore) -> String {
    let TestStore::Sqlite(file) = store else { return store.contents().concat() };
    let connection = rusqlite::Connection::open(file).unwrap();
    connection.busy_timeout(PATIENCE).unwrap();
    let mut tables =
        connection.prepare("SELECT name FROM sqlite_schema WHERE type = 'table'").unwrap();
    let mut text = String::new();
    for table in tables.query_map([], |row| row.get::<_, String>(0)).unwrap() {
        let mut select = connection.prepare(&format!("SELECT * FROM {}", table.unwrap())).unwrap();
        let columns = select.column_count();
        let mut rows = select.query([]).unwrap();
        while let Some(row) = rows.next().unwrap() {
            let values =
                (0..columns).filter_map(|column| row.get_ref_unwrap(column).as_bytes().ok());
            text.extend(values.map(String::from_utf8_lossy));
        }
    }
    text
}

/// Has 80 exchanges, of which the second half must take no more room than the first.
async fn assert_linear(desk: &Desk, flow: &Workflow) {
    let mut sizes = vec![stored_text(&desk.store).len()];
    let mut last_run = String::new();
    for half in 0..2 {
        for turn in 0..40 {
            let message = format!("{half}.{turn} {}", "word ".repeat(100));
            last_run = desk.send(flow, says(&message)).await.run_id;
        }
        sizes.push(stored_text(&desk.store).len());
    }
    assert!((sizes[2] - sizes[1]) * 10 < (sizes[1] - sizes[0]) * 12, "{sizes:?}");

    let steps = desk.runtime.steps(&last_run).await.unwrap();
    let request = steps.iter().find(|step| step.kind == StepKind::Model).unwrap().request.get();
    assert_eq!(request.matches("word ").count(), 80 * 100);
    assert_eq!(desk.last_heard().matches("word ").count(), 80 * 100);
}

#[tokio::test]
async fn an_agents_conversation_takes_room_in_line_with_what_was_said() {
    let desk = Desk::open().await;
    let memory = json!({ "memory": { "sessionId": "s", "maxTurns": 1000 } });
    assert_linear(&desk, &desk.agent_with(json!({}), memory)).await;
}

#[tokio::test]
async fn a_conversation_that_is_loaded_and_appended_to_does_too() {
    let desk = Desk::open().await;
    let load = json!({ "mode": "load", "sessionId": "s", "message": "${payload.message}", "maxTurns": 1000 });
    let flow = chain([
        node("load", "SESSION_MEMORY", load),
        node("reply", "LLM_CALL", desk.model.config(json!({ "messages": "payload.history" }))),
        node("keep", "SESSION_MEMORY", json!({ "mode": "append" })),
    ]);
    assert_linear(&desk, &flow).await;
}

#[tokio::test]
async fn a_journal_still_shows_the_turns_that_were_trimmed_since() {
    let desk = Desk::open().await;
    let flow = desk.agent_with(json!({}), json!({ "memory": { "sessionId": "s", "maxTurns": 2 } }));
    desk.send(&flow, says("the-first")).await;
    let second = desk.send(&flow, says("the-second")).await;
    for _ in 0..2 {
        desk.send(&flow, says("more")).await;
    }
    assert!(!desk.last_heard().contains("the-first"));
    let steps = desk.runtime.steps(&second.run_id).await.unwrap();
    let request = steps.iter().find(|step| step.kind == StepKind::Model).unwrap().request.get();
    assert!(request.contains("the-first") && request.contains("the-second"), "{request}");
}

#[tokio::test]
async fn a_big_result_is_in_the_journal_once() {
    let desk = Desk::open().await;
    let replies = [call("statement", json!({})), balance(1), balance(2)];
    let replies = replies.iter().map(|call| desk::reply_with([call]));
    let model = MockModel::replying(replies.chain([ModelReply::text("All is well.")])).await;
    let agent =
        desk.agent_node("agent", json!({}), json!({ "baseUrl": model.url, "memory": null }));
    let brief = node("brief", "MAPPER", json!({ "mapping": { "content": "payload.content" } }));
    let report = desk.send(&chain([agent, brief]), says("hi")).await;

    assert!(model.requests()[3].body.to_string().contains(IN_THE_STATEMENT));
    assert_eq!(stored_text(&desk.store).matches(IN_THE_STATEMENT).count(), 1);
    let steps = desk.runtime.steps(&report.run_id).await.unwrap();
    let step = steps.iter().find(|step| step.kind == StepKind::Tool).unwrap();
    assert!(step.output.as_ref().unwrap().get().contains(IN_THE_STATEMENT));
}
