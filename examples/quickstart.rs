//! An agent with a tool written in Rust: `cargo run --example quickstart`.

use callboard::{Agent, Event, Function, Provider, Runtime, Script, json};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Division {
    dividend: i64,
    divisor: i64,
}

/// Asks one question, and prints the tool's result and the answer as they come.
#[tokio::main]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let divide = Function::new("divide", "Divides whole numbers", async |it: Division, _| {
        it.dividend.checked_div(it.divisor).ok_or("that has no answer")
    });
    let script = Script::from_json(json!({ "replies": { "agent": [
        { "toolCalls": [{ "tool": "divide", "arguments": { "dividend": 84, "divisor": 2 } }] },
        "Each of you gets 42.",
    ] } }))?;
    // Leave out `.script(script)` to ask the real model.
    let runtime = Runtime::builder().function(divide).script(script).start()?;

    let agent = Agent::new(Provider::Ollama, "llama3.2").prompt("${payload}").functions(["divide"]);
    let mut call = runtime.spawn(agent)?.stream(json!("Share 84 plums between two of us.")).await;
    while let Some(event) = call.next().await {
        match event {
            Event::ToolResult { tool, text, .. } => println!("[{tool}: {text}]"),
            Event::Text { text, .. } => print!("{text}"),
            _ => {}
        }
    }
    println!("\n[{} rounds]", call.reply().await?.rounds);
    Ok(())
}
