//! rmcp with a client that pools its connections, which its default client does not.

use anyhow::{Result, bail, ensure};
use rmcp::model::{CallToolRequestParams, ContentBlock};
use rmcp::service::RunningService;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig as Config;
use rmcp::{RoleClient, ServiceExt};
use serde_json::Value;

use crate::corpus::{self, Tool};
use crate::meter::Operation;
use crate::trial::Trial;

pub struct Session(RunningService<RoleClient, ()>);

impl Session {
    pub async fn open(url: &str, callers: usize) -> Result<Self> {
        let config = Config::with_uri(url).max_concurrent_requests(callers);
        let transport = StreamableHttpClientTransport::with_client(reqwest::Client::new(), config);
        Ok(Self(().serve(transport).await?))
    }

    pub async fn tools(&self) -> Result<Vec<Tool>> {
        let tool = |listed: rmcp::model::Tool| Tool {
            name: listed.name.into(),
            description: listed.description.unwrap_or_default().into(),
            input_schema: Value::Object((*listed.input_schema).clone()),
        };
        Ok(self.0.list_all_tools().await?.into_iter().map(tool).collect())
    }

    /// Gives the result's text.
    pub async fn call(&self, tool: String, arguments: Value) -> Result<String> {
        let Value::Object(arguments) = arguments else { bail!("the arguments are not a map") };
        let call = CallToolRequestParams::new(tool).with_arguments(arguments);
        let result = self.0.call_tool(call).await?;
        ensure!(result.is_error != Some(true), "the tool failed: {:?}", result.content);
        match result.content.into_iter().next() {
            Some(ContentBlock::Text(block)) => Ok(block.text),
            _ => bail!("the result has no text"),
        }
    }
}

pub async fn tool(trial: &'static Trial) -> Result<Operation> {
    let session = Session::open(&trial.mcp_url(), trial.workload.callers).await?;
    Ok(Operation::new((session, corpus::tool_name(0)), move |(session, tool), _| async move {
        trial.texts.check_result(&session.call(tool.clone(), corpus::tool_arguments()).await?)
    }))
}
