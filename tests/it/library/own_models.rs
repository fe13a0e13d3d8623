//! An application's own models and tools, under the same rules as the built-in ones.

use futures_util::StreamExt;

use super::*;

/// Calls the first tool, and then repeats its result.
#[derive(Clone, Default)]
struct Relay(Arc<AtomicUsize>);

impl ChatModel for Relay {
    async fn reply(&self, chat: Chat) -> Result<ChatReply, ModelError> {
        self.0.fetch_add(1, SeqCst);
        let last = chat.turns.last().unwrap();
        let reply = match chat.tools.first().filter(|_| last.role() == Role::User) {
            Some(tool) => ChatReply::default().call(&tool.name, json!({ "order": 7 })),
            None => {
                chat.send_text("It says: ");
                ChatReply::text(format!("It says: {}", last.text()))
            }
        };
        Ok(reply.usage(TokenUsage { input_tokens: 10, output_tokens: 5, ..TokenUsage::default() }))
    }
}

type MakeError = fn(&'static str) -> ModelError;

struct Failing(MakeError, Arc<AtomicUsize>);

impl ChatModel for Failing {
    async fn reply(&self, _: Chat) -> Result<ChatReply, ModelError> {
        self.1.fetch_add(1, SeqCst);
        Err(self.0("no"))
    }
}

struct Refund;

impl Tool for Refund {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::new("refund", "Pays back", json!({ "type": "object" }))
    }

    async fn call(&self, arguments: Value, _: FunctionCall) -> Result<ToolOutput, FunctionError> {
        Ok(ToolOutput::new(format!("refunded {}", arguments["order"])))
    }
}

fn agent(model: &str) -> Agent {
    Agent::new(Provider::Custom, model).prompt("${payload.message}")
}

#[tokio::test]
async fn they_are_journaled_approved_streamed_and_charged() {
    let store = TestStore::postgres_or_memory();
    let relay = Relay::default();
    let start = || {
        Runtime::builder()
            .store(store.open())
            .model("relay", relay.clone())
            .function(Refund)
            .start()
    };
    let flow =
        only(agent("relay").functions(["refund"]).require_approval(["refund"]).prices(1e6, 0.0));
    let first = start().unwrap();
    let waiting = in_time(first.start(&flow, says("hi")).await.unwrap().settle()).await;
    first.shutdown().await;

    let second = start().unwrap();
    let run = second.answer(&waiting.inputs[0].id, "approve", &operator()).await.unwrap().unwrap();
    let text = run.map(|it| if let Event::Text { text, .. } = it { text } else { String::new() });
    assert_eq!(in_time(text.collect::<String>()).await, "It says: refunded 7");
    let usage = second.report(&waiting.run_id).await.unwrap().usage;
    assert_eq!((relay.0.load(SeqCst), usage.calls, usage.cost), (2, 3, 20.0));

    let limited = only(agent("relay").functions(["refund"]).budget(Budget::new().max_calls(2)));
    let report = in_time(second.run(&limited, says("hi"))).await.unwrap();
    assert_eq!((report.error_kind, relay.0.load(SeqCst)), (Some(FailureKind::BudgetSpent), 3));
}

#[tokio::test]
async fn the_kind_of_error_decides_on_retries_and_fallbacks() {
    let cases: [(MakeError, _, _); 3] = [
        (ModelError::unavailable, 2, RunStatus::Success),
        (ModelError::denied, 1, RunStatus::Success),
        (ModelError::failed, 1, RunStatus::Failure),
    ];
    for (error, attempts, status) in cases {
        let count = Arc::new(AtomicUsize::new(0));
        let runtime = Runtime::builder().model("bad", Failing(error, count.clone()));
        let runtime = runtime.model("relay", Relay::default()).start().unwrap();
        let flow = only(agent("bad").retries(1).fallback(Fallback::new(Provider::Custom, "relay")));
        let report = in_time(runtime.run(&flow, says("hi"))).await.unwrap();
        assert_eq!((count.load(SeqCst), report.status), (attempts, status));
    }
}

#[test]
fn a_missing_model_and_an_option_with_no_effect_are_mistakes() {
    let runtime = Runtime::builder().model("relay", Relay::default()).start().unwrap();
    assert_says(runtime.spawn(agent("relai")).unwrap_err(), "did you mean 'relay'");
    assert_says(runtime.spawn(agent("relay").api_key("key")).unwrap_err(), "has no effect");
    let unpriced = agent("relay").budget(Budget::new().max_cost(1.0));
    assert_says(runtime.spawn(unpriced).unwrap_err(), "prices");
}
