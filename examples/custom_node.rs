//! A node type of your own, with options and ports, used from a workflow file:
//! `cargo run --example custom_node`.

use callboard::{
    Context, Failure, Message, Node, Options, Output, RunReport, Runtime, SideEffects, Text, json,
};

const WORKFLOW: &str = r"
nodes:
  - { nodeId: each, type: SPLITTER }
  - { nodeId: measure, type: WORD_LIMIT, config: { text: '${payload}', maxWords: 3 } }
  - { nodeId: short, type: AGGREGATE }
  - { nodeId: long, type: AGGREGATE }
edges:
  - { source: each, target: measure }
  - { source: measure, sourcePort: within, target: short }
  - { source: measure, sourcePort: over, target: long }
";

struct WordLimit {
    text: Text,
    max_words: usize,
}

impl WordLimit {
    /// Mistakes in the options are reported with their lines when the file is loaded.
    fn read(options: &mut Options<'_>) -> Option<Self> {
        let text = options.text("text");
        let max_words = options.require("maxWords");
        Some(Self { text: text?, max_words: max_words? })
    }
}

impl Node for WordLimit {
    async fn process(&self, message: &Message, cx: &Context) -> Result<Vec<Output>, Failure> {
        let words = cx.render(&self.text)?.split_whitespace().count();
        let port = if words > self.max_words { "over" } else { "within" };
        Ok(vec![Output::on(port, message.clone())])
    }

    fn ports(&self) -> Vec<String> {
        vec!["within".into(), "over".into()]
    }

    /// So a resumed run may simply count again.
    fn side_effects(&self) -> SideEffects {
        SideEffects::None
    }
}

/// Sorts `lines` into the short and the long.
pub async fn sort(lines: &[&str]) -> Result<RunReport, callboard::Error> {
    let runtime = Runtime::builder().node_type("WORD_LIMIT", WordLimit::read).start()?;
    let workflow = runtime.loader().text("sort.yaml", WORKFLOW)?;
    runtime.run(&workflow, json!(lines)).await
}

#[tokio::main]
async fn main() -> Result<(), callboard::Error> {
    for result in sort(&["Exit, pursued", "To be or not to be", "Et tu, Brute?"]).await?.results {
        println!("{}: {}", result.node_id, result.payload["items"]);
    }
    Ok(())
}
