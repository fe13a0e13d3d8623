//! Listing and finding runs and questions.

use callboard::{Value, json};

use super::harness::*;

async fn listed(server: &Served, key: &str, path: &str, field: &str) -> Vec<Value> {
    let list = server.get(key, path).await.expect(200);
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[tokio::test]
async fn a_key_finds_the_runs_that_it_may_see_until_they_are_forgotten() {
    let project = Project::new().await;
    let server = project.serve(&KEYS).await;
    let mut ids = Vec::new();
    for (key, workflow) in [(ANN, "friend"), (BOB, "friend"), (ANN, "chat")] {
        let input = json!({ "message": format!("Diagnosis for {workflow}"), "sessionId": "s" });
        ids.push(server.post(key, &runs_of(workflow), input).await.expect(200)["runId"].take());
    }
    let finds = async |key: &str, query: &str, places: &[usize]| {
        let expected = Vec::from_iter(places.iter().map(|place| ids[*place].clone()));
        assert_eq!(
            listed(&server, key, &format!("/v1/runs?{query}"), "runId").await,
            expected,
            "{query}"
        );
    };
    let before = |place: usize| format!("before={}", ids[place].as_str().unwrap());
    finds(OPERATOR, "workflow=friend&since=1h&status=SUCCESS", &[1, 0]).await;
    finds(OPERATOR, "session=s&caller=bob", &[1]).await;
    finds(OPERATOR, &format!("limit=1&{}", before(2)), &[1]).await;
    finds(OPERATOR, "q=FOR+friend", &[1, 0]).await;
    finds(ANN, "q=diagnosis&session=s", &[2, 0]).await;
    server.get(ANN, &format!("/v1/runs?{}", before(1))).await.refusal(404, "no run");
    server.get(ANN, "/v1/runs?caller=bob").await.refusal(403, "another caller");
    server.get(ANN, "/v1/runs?since=soon").await.refusal(400, "since takes");

    server.send(server.request(ANN, "DELETE /v1/conversations/s")).await.expect(200);
    finds(OPERATOR, "q=for+friend", &[1]).await;
}

#[tokio::test]
async fn a_large_input_is_left_out_of_the_list_and_stays_in_the_journal() {
    let project = Project::new().await;
    let server = project.serve(&[]).await;
    let input = json!({ "message": "hi", "rows": vec![0; 10_000] });
    let report = server.post(OPERATOR, &runs_of("chat"), input.clone()).await.expect(200);
    let run = &server.get(OPERATOR, "/v1/runs").await.expect(200)[0];
    assert_eq!((&run["input"], &run["abridged"]), (&Value::Null, &json!(true)));
    assert_eq!(run["results"], report["results"]);
    assert_eq!(
        server.get(OPERATOR, &path_of(&report, "/journal")).await.expect(200)["input"],
        input
    );
}

#[tokio::test]
async fn the_inbox_is_read_in_pages() {
    let project = Project::new().await;
    let server = project.serve(&[]).await;
    let mut asked = Vec::new();
    for _ in 0..3 {
        asked.push(server.run(OPERATOR, "gated").await["inputs"][0]["id"].take());
    }
    let page =
        async |query: &str| listed(&server, OPERATOR, &format!("/v1/inputs{query}"), "id").await;
    assert_eq!(page("").await, asked);
    asked.reverse();
    assert_eq!(page("?limit=2").await, asked[..2]);
    assert_eq!(page(&format!("?limit=2&before={}", asked[1].as_str().unwrap())).await, asked[2..]);
    server.get(OPERATOR, "/v1/inputs?before=nothing").await.refusal(404, "nothing");
}
