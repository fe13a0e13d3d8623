//! Talks to one MCP server from the terminal, over one connection.
//!
//! ```text
//! cargo run --example tool_shell -- http://127.0.0.1:8090/mcp
//! cargo run --example tool_shell -- python3 my_server.py
//! ```
//!
//! Type `list`, or a tool's name and its arguments as JSON. Each answer is one line of JSON.

use std::error::Error;
use std::{env, io};

use callboard::{McpListTools, McpToolCall, Runtime, Value, json};

const TOOL: &str = "${payload.tool}";

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut args = env::args().skip(1);
    let server = args.next().ok_or("usage: tool_shell URL | COMMAND [ARG...]")?;
    let args: Vec<_> = args.collect();
    let (lister, caller) = if server.contains("://") {
        (McpListTools::new(&server), McpToolCall::new(&server, TOOL))
    } else {
        (McpListTools::stdio(&server).args(&args), McpToolCall::stdio(&server, TOOL).args(&args))
    };
    let runtime = Runtime::builder().start()?;
    let lister = runtime.spawn(lister)?;
    let caller = runtime.spawn(caller.arguments("payload.arguments"))?;

    let answer = async |line: &str| -> Result<Value, Box<dyn Error>> {
        if line == "list" {
            return Ok(json!(lister.send(json!({})).await?));
        }
        let (tool, arguments) = line.split_once(' ').unwrap_or((line, "{}"));
        let arguments: Value = arguments.parse()?;
        Ok(json!(caller.send(json!({ "tool": tool, "arguments": arguments })).await?))
    };
    for line in io::stdin().lines() {
        let answered = answer(line?.trim()).await;
        println!("{}", answered.unwrap_or_else(|error| json!({ "error": error.to_string() })));
    }
    runtime.shutdown().await;
    Ok(())
}
