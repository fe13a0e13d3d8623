//! The builder methods that `LlmCall` and `Agent` share, and their fallbacks.

use crate::actors::host::NodeSpec;

/// The methods that describe one model, whether a node's own or a fallback.
macro_rules! choice_setters {
    ($node_type:expr) => {
        /// Calls `model` at `provider`.
        pub fn new(provider: $crate::Provider, model: impl Into<$crate::Name>) -> Self {
            let node = $crate::NodeSpec::new($node_type);
            Self(node.option("provider", provider.to_string()).option("model", $crate::actors::host::named(model)))
        }

        /// The key itself, which is never stored, or a reference such as `decrypted:openai`.
        pub fn api_key(mut self, key: impl Into<$crate::Key>) -> Self {
            self.spec().put_key(&["apiKey"], key.into());
            self
        }

        $crate::actors::nodes::access::header_setters!();

        /// The price of a million input tokens and of a million output tokens, in place of the table's.
        pub fn prices(mut self, input: f64, output: f64) -> Self {
            self.spec().put(&["prices", "input"], input.into());
            self.spec().put(&["prices", "output"], output.into());
            self
        }

        $crate::actors::host::setters! {
            /// The server, in place of the provider's own.
            base_url(url: impl Into<$crate::Name>) => ["baseUrl"] = $crate::actors::host::named(url);
            /// Which of OpenAI's two APIs to use.
            api(api: $crate::Api) => ["api"] = serde_json::json!(api);
            /// The sampling temperature.
            temperature(temperature: f64) => ["temperature"] = temperature;
            /// The most tokens in a reply. It also lets calls under a budget run side by side.
            max_tokens(tokens: u32) => ["maxTokens"] = tokens;
            /// The limit on each attempt. By default 120 seconds, and 600 for an agent.
            timeout(limit: std::time::Duration) => ["timeout"] = limit.as_secs_f64();
            /// How often a call that failed in passing is made again. By default never, and 4
            /// times for an agent.
            retries(retries: u32) => ["retries"] = retries;
            /// The price of a million tokens that are read from the cache, in place of the table's.
            cache_read_price(price: f64) => ["prices", "cacheRead"] = price;
            /// The price of a million tokens that are written to the cache, in place of the table's.
            cache_write_price(price: f64) => ["prices", "cacheWrite"] = price;
            /// Whether to ask for prompt caching. By default it is asked for where a prefix recurs.
            cache(cache: $crate::Cache) => ["cache"] = serde_json::json!(cache);
            /// Adds fields to merge into the request's body.
            extra_body(fields: impl Into<$crate::Template>) => ["extraBody"] |= fields;
        }
    };
}
pub(crate) use choice_setters;

macro_rules! model_setters {
    ($node_type:expr) => {
        $crate::actors::nodes::model::choice_setters!($node_type);

        /// Adds a model to try when those before it are down, out of quota or refuse their key.
        pub fn fallback(mut self, model: $crate::Fallback) -> Self {
            model.add_to(self.spec());
            self
        }

        /// Asks for JSON shaped like `T`, which `data` on the reply or the run's report then gives.
        pub fn output<T: schemars::JsonSchema>(self) -> Self {
            self.output_schema($crate::Template::plain($crate::actors::effects::schema_of::<T>()))
        }

        $crate::actors::host::setters! {
            /// The last user turn, with placeholders such as `${payload.question}`.
            prompt(template: impl Into<$crate::Template>) => ["prompt"] = template;
            /// The system prompt, with placeholders.
            system(template: impl Into<$crate::Template>) => ["system"] = template;
            /// Adds earlier turns: a list of `{role, content}`, or an expression such as `payload.history`.
            messages(turns: impl Into<$crate::Template>) => ["messages"] += $crate::Template::or_plain_list(turns.into());
            /// Adds a file that the model is shown with every message.
            attach(file: $crate::Attachment) => ["attach"] += $crate::Template::plain(file);
            /// Adds the file, or the list of files, that a placeholder such as `${payload.files}` finds
            /// in each message.
            attach_from(placeholder: impl Into<$crate::Template>) => ["attach"] += $crate::Template::or_expression(placeholder.into());
            /// Adds tools whose calls come back in `actions`: a list, or an expression.
            tools(tools: impl Into<$crate::Template>) => ["tools"] += $crate::Template::or_expression(tools.into());
            /// Adds limits on what is spent.
            budget(budget: $crate::Budget) => ["budget"] += budget;
            /// A JSON Schema that the answer has to fit.
            output_schema(schema: impl Into<$crate::Template>) => ["outputSchema"] = schema;
            /// Offers the model the tool `ask_for_input`.
            allow_ask_input() => ["allowAskInput"] = true;
            /// What to do with a call that failed.
            failure_mode(mode: $crate::FailureMode) => ["failureMode"] = serde_json::json!(mode);
            /// Emits on `success` or `failure`. It needs `FailureMode::Continue`.
            route_by_status() => ["routeByStatus"] = true;
        }
    };
}
pub(crate) use model_setters;

/// Another model for an [`LlmCall`](crate::LlmCall) or an [`Agent`](crate::Agent) to try. It has the
/// node's temperature, limits and retries unless it sets its own, and never the node's address or key.
#[derive(Clone, Debug)]
pub struct Fallback(NodeSpec);

impl Fallback {
    choice_setters!("fallback");

    pub(crate) fn add_to(self, node: &mut NodeSpec) {
        let entry = node.adopt(self.0);
        node.add(&["fallback"], [entry].into());
    }

    fn spec(&mut self) -> &mut NodeSpec {
        &mut self.0
    }
}
