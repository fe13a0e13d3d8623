//! A workflow's `inputSchema`.

use callboard::{Error, NodeSpec, RunStatus, Workflow, json};

use crate::support::*;

#[tokio::test]
async fn no_run_starts_on_an_input_that_does_not_fit() {
    #[derive(schemars::JsonSchema)]
    #[expect(dead_code)]
    struct Refund {
        order: u32,
    }
    let flow =
        Workflow::builder("refund").input::<Refund>().node("a", NodeSpec::new("API_TRIGGER"));
    let flow = flow.build().unwrap();
    assert_eq!(flow.input_schema().unwrap()["required"], json!(["order"]));
    let runtime = runtime();
    assert_eq!(runtime.run(&flow, json!({ "order": 7 })).await.unwrap().status, RunStatus::Success);
    let Err(Error::Input(why)) = runtime.run(&flow, json!({})).await else { panic!("it started") };
    assert_eq!(why, "the input does not fit inputSchema: \"order\" is a required property");
}

#[test]
fn a_schema_that_nothing_could_be_called_with_is_a_mistake() {
    let needs_order = json!({ "type": "object", "required": ["order"] });
    for (keys, fault) in [
        (json!({ "inputSchema": { "order": "integer" } }), "inputSchema: it needs type: object"),
        (json!({ "inputSchema": { "type": "object", "required": 1 } }), "inputSchema: 1 is not"),
        (
            json!({ "inputSchema": needs_order, "schedule": { "every": "1h" } }),
            "the schedule's input",
        ),
    ] {
        let file = merged(json!({ "type": "API_TRIGGER" }), keys).to_string();
        let error = Workflow::parse("a.json", &file).unwrap_err().to_string();
        assert!(error.contains(fault), "{error}");
    }
}
