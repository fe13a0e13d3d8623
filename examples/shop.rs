//! The MCP server that `support.yaml` starts: a shop with three orders, on standard input and output.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::{ServerHandler, ServiceExt, tool, tool_handler, tool_router};

/// Each order's number, customer and contents.
const ORDERS: [(u32, &str, &str); 3] =
    [(7, "ada", "a teapot, $24"), (8, "ada", "two cups, $12"), (9, "bob", "a kettle, $40")];

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    /// Whose order it is.
    customer: String,
    /// The order's number.
    order: u32,
}

impl Order {
    fn contents(&self) -> Result<&'static str, String> {
        let found = ORDERS.iter().find(|it| it.0 == self.order && it.1 == self.customer);
        found.map(|it| it.2).ok_or_else(|| format!("{} has no order {}", self.customer, self.order))
    }
}

/// It forgets its refunds when it ends.
#[derive(Clone, Default)]
pub struct Shop {
    refunded: Arc<Mutex<HashSet<u32>>>,
}

#[tool_router]
impl Shop {
    #[tool(description = "Tells what was in an order")]
    fn look_up(&self, Parameters(it): Parameters<Order>) -> Result<String, String> {
        Ok(format!("order {}: {}", it.order, it.contents()?))
    }

    #[tool(description = "Pays an order back in full")]
    fn refund(&self, Parameters(it): Parameters<Order>) -> Result<String, String> {
        let contents = it.contents()?;
        if !self.refunded.lock().insert(it.order) {
            return Err(format!("order {} has already been refunded", it.order));
        }
        Ok(format!("refunded order {}: {contents}", it.order))
    }
}

#[tool_handler]
impl ServerHandler for Shop {}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    Shop::default().serve(rmcp::transport::stdio()).await?.waiting().await?;
    Ok(())
}
