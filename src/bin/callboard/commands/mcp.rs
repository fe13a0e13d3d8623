//! `tools` and `call`: an MCP server, reached just as a workflow's node would reach it.

use std::path::Path;

use callboard::{
    Listen, McpTool, NodeSpec, RunOptions, Template, ToolList, ToolReply, Value, Workflow, json,
};
use serde::de::DeserializeOwned;

use crate::args::{CallArgs, ServerArgs, StdioArgs};
use crate::exit::{CliError, CommandResult, Exit};
use crate::follow::{self, Follower};
use crate::session::Session;
use crate::setup::Setup;
use crate::{console, format, input};

const NODE: &str = "server";
const STDIO: &str = "stdio";

pub async fn tools(server: &ServerArgs, stdio: &StdioArgs, setup: &Setup) -> CommandResult {
    let node =
        with_server(NodeSpec::new("MCP_LIST_TOOLS"), server, stdio)?.option("annotations", true);
    ask(node, server, json!({}), setup, |ToolList { tools, .. }| {
        if setup.args.json {
            console::out_json(&tools);
        } else {
            tools.iter().map(describe).for_each(console::out_line);
            console::note(format::count(tools.len() as u64, "tool"));
        }
        Ok(Exit::Success)
    })
    .await
}

pub async fn call(args: &CallArgs, setup: &Setup) -> CommandResult {
    let arguments = input::read_json("the arguments", args.arguments.as_deref(), &setup.settings)?;
    if !arguments.is_object() {
        return Err(CliError::usage("the arguments must be a JSON object"));
    }
    let node = with_server(NodeSpec::new("MCP_TOOL_CALL"), &args.server, &args.stdio)?
        .option("tool", &args.tool)
        .option("failureMode", "CONTINUE");
    ask(node, &args.server, arguments, setup, |reply: ToolReply| {
        if setup.args.json {
            console::out_json(&reply);
        } else if reply.success && reply.text.is_empty() {
            console::out_json(&reply.structured.unwrap_or(reply.content.into()));
        } else if reply.success {
            console::out_line(&reply.text);
            reply.content.iter().filter_map(describe_unprinted).for_each(console::note);
        }
        reply.error.map_or(Ok(Exit::Success), |error| Err(CliError::Failed(error)))
    })
    .await
}

/// Sends `node` one message, in a run so that the server can put questions to the user.
async fn ask<T: DeserializeOwned>(
    node: NodeSpec,
    server: &ServerArgs,
    payload: Value,
    setup: &Setup,
    show: impl FnOnce(T) -> CommandResult,
) -> CommandResult {
    let plain = |text: &str| text.replace(&format!("node '{NODE}': "), "");
    let workflow = Workflow::builder("mcp").node(NODE, node).build().map_err(|error| {
        let faults = error.faults().iter().map(|fault| plain(&fault.message));
        CliError::usage(Vec::from_iter(faults).join("\n"))
    })?;
    setup.announce_script();
    let may_use_login = server.url != STDIO && server.token.is_none();
    let session =
        if may_use_login { Session::with_logins(setup) } else { Session::stateless(setup) }?;
    let job = async {
        let options = RunOptions::default().listen(Listen::Outcome);
        let run = session.runtime.start_with(&workflow, payload, options).await?;
        let report = Follower::new(&session).follow(run).await;
        follow::advise(&session, &report);
        match (report.output(), &report.error) {
            (_, Some(error)) => Err(CliError::Failed(plain(error))),
            (Some(output), _) => show(T::deserialize(output.json()).map_err(CliError::failed)?),
            (None, None) => Ok(report.status.into()),
        }
    };
    session.run(job).await
}

/// Adds the options that say where the server is. The node refuses those that do not go together.
fn with_server(
    node: NodeSpec,
    server: &ServerArgs,
    stdio: &StdioArgs,
) -> Result<NodeSpec, CliError> {
    let node = match (server.url.as_str(), stdio.command.as_slice()) {
        (STDIO, [program, args @ ..]) => {
            node.option("command", program).option("args", args.to_vec())
        }
        (file, []) if file != STDIO && Path::new(file).is_file() => {
            return Err(CliError::usage(format_args!(
                "{file} is a file; give a server's URL, or stdio with its command after --"
            )));
        }
        (url, []) if url != STDIO => node.option("url", Template::new(url)),
        _ => {
            return Err(CliError::usage("give a URL, or stdio with the server's command after --"));
        }
    };
    let header = |header: &String| {
        let (name, value) = header.split_once('=')?;
        Some((name.to_owned(), value.to_owned()))
    };
    let headers: Option<Value> = server.header.iter().map(header).collect();
    let headers = headers.ok_or_else(|| CliError::usage("--header takes NAME=VALUE"))?;
    let variable = |variable: &String| match variable.split_once('=') {
        Some((name, value)) => (name.to_owned(), value.to_owned()),
        None => (variable.clone(), format!("${{env.{variable}}}")),
    };
    let options = [
        ("authToken", json!(server.token)),
        ("headers", headers),
        ("env", server.env.iter().map(variable).collect()),
        ("timeout", json!(server.timeout)),
        ("protocolVersion", json!(server.protocol_version.map(|version| version.as_str()))),
    ];
    let given = options.into_iter().filter(|(_, value)| !value.is_null() && *value != json!({}));
    Ok(given.fold(node, |node, (name, value)| node.option(name, Template::new(value))))
}

/// Names a block of a result that has no text.
fn describe_unprinted(block: &Value) -> Option<String> {
    let inner = block.get("resource").unwrap_or(block);
    let kind = block["type"].as_str().filter(|_| !inner["text"].is_string())?;
    let name = inner["uri"].as_str().or(inner["mimeType"].as_str());
    let name = name.map(|name| format!(" {}", format::preview(name))).unwrap_or_default();
    Some(format!("not printed: {}{name}; --json gives it", format::preview(kind)))
}

/// `name(required: type, optional?: type)`, above the description.
fn describe(tool: &McpTool) -> String {
    let schema = &tool.input_schema;
    let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
    let parameter = |(name, property): (&String, &Value)| {
        let optional = if required.iter().any(|known| known == name) { "" } else { "?" };
        format!("{name}{optional}: {}", property["type"].as_str().unwrap_or("any"))
    };
    let parameters = schema["properties"].as_object().into_iter().flatten().map(parameter);
    let mark = if tool.is_read_only() { " [read-only]" } else { "" };
    let signature = format!("{}({}){mark}", tool.name, Vec::from_iter(parameters).join(", "));
    format!("{signature}\n{}", format::indent(tool.description.trim(), 4)).trim_end().into()
}
