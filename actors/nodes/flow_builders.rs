//! Describing from Rust the nodes that call no model and no tool.

use std::time::Duration;

use schemars::JsonSchema;
use serde_json::json;

use crate::actors::effects::schema_of;
use crate::actors::host::{Name, NodeSpec, Template, named, names, node_builder, setters};
use crate::policy::input::Risk;

node_builder! {
    /// The node `ASK_INPUT`: it asks a person, and puts the answer in the message's metadata.
    AskInput
}

impl AskInput {
    /// Asks for `approve` or `reject`.
    pub fn approval(prompt: impl Into<Template>) -> Self {
        Self(NodeSpec::new("ASK_INPUT").option("prompt", prompt))
    }

    /// Asks for one of `options`.
    pub fn choice(
        prompt: impl Into<Template>,
        options: impl IntoIterator<Item = impl Into<Name>>,
    ) -> Self {
        Self::approval(prompt).option("options", names(options))
    }

    /// Asks for any text.
    pub fn text(prompt: impl Into<Template>) -> Self {
        Self::approval(prompt).option("kind", "TEXT")
    }

    /// Asks for an object shaped like `T`.
    pub fn form<T: JsonSchema>(prompt: impl Into<Template>) -> Self {
        Self::approval(prompt).option("responseSchema", Template::plain(schema_of::<T>()))
    }

    /// Takes this as the answer if nobody gives one in time.
    pub fn default_decision(self, decision: impl Into<Template>) -> Self {
        self.option("onTimeout", "USE_DEFAULT").option("defaultDecision", decision)
    }

    setters! {
        /// Passes the message on if nobody answers in time, in place of failing.
        continue_when_unanswered() => ["onTimeout"] = "CONTINUE";
        /// How much harm a wrong answer can do. Medium by default.
        risk(risk: Risk) => ["risk"] = json!(risk);
        /// How long the question stays open. An hour by default.
        ttl(limit: Duration) => ["ttlSeconds"] = limit.as_secs_f64();
        /// Adds to those who may answer: names or `role:NAME`.
        audience(who: impl IntoIterator<Item = impl Into<Name>>) => ["audience"] += names(who);
        /// Its route, from the setting `input.routes`.
        route(name: impl Into<Name>) => ["route"] = named(name);
        /// A label, which the question has as `context.name`.
        name(name: impl Into<Template>) => ["name"] = name;
        /// Adds an entry to the question's `context`.
        context(key: &str, value: impl Into<Template>) => ["context", key] = value;
    }
}

node_builder! {
    /// The node `BRANCH`: it passes a message on, on the port that its content picks.
    Branch
}

impl Branch {
    /// Picks the case that is equal to the value of the expression `selector`.
    pub fn on(selector: impl Into<Template>) -> Self {
        Self(NodeSpec::new("BRANCH").option("selector", selector))
    }

    /// Takes each case as an expression, and picks the first that holds.
    pub fn by_conditions() -> Self {
        Self(NodeSpec::new("BRANCH").option("mode", "EXPRESSION"))
    }

    setters! {
        /// Adds a case, and the port that it leads to.
        case(case: &'static str, port: impl Into<Name>) => ["cases", case] = named(port);
        /// The port for a message that matches no case.
        default_port(port: impl Into<Name>) => ["defaultPort"] = named(port);
        /// The port for a message on which an expression fails.
        error_port(port: impl Into<Name>) => ["errorPort"] = named(port);
        /// Emits on the port of every condition that holds.
        allow_multiple_matches() => ["allowMultipleMatches"] = true;
        /// Drops a message that matches no case, in place of failing.
        lenient() => ["strictMode"] = false;
    }
}

node_builder! {
    /// The node `MAPPER`: it makes a new payload, with one expression for each field.
    Mapper
}

impl Mapper {
    /// Starts with no field.
    pub fn new() -> Self {
        Self(NodeSpec::new("MAPPER"))
    }

    setters! {
        /// Adds the field at `path`, such as `order.total`, with the value of `expression`.
        field(path: &str, expression: impl Into<Template>) => ["mapping", path] = Template::or_expression(expression.into());
        /// Keeps the fields that the payload had.
        keep_original() => ["dropOriginal"] = false;
        /// Leaves out a field whose expression fails, in place of failing.
        lenient() => ["strictMode"] = false;
    }
}

impl Default for Mapper {
    fn default() -> Self {
        Self::new()
    }
}

node_builder! {
    /// The node `SPLITTER`: it emits one message for each item of a list.
    Splitter
}

impl Splitter {
    /// Splits the list that the expression `items` gives, such as `payload.rows`.
    pub fn of(items: impl Into<Template>) -> Self {
        Self(NodeSpec::new("SPLITTER").option("itemsPath", items))
    }
}

node_builder! {
    /// The node `AGGREGATE`: it joins the messages of a split into `{items, count}`.
    Aggregate
}

impl Aggregate {
    /// It emits when no more items can arrive.
    pub fn new() -> Self {
        Self(NodeSpec::new("AGGREGATE"))
    }
}

impl Default for Aggregate {
    fn default() -> Self {
        Self::new()
    }
}

node_builder! {
    /// The node `CONSTANT_SOURCE`: it starts a workflow with fixed values.
    ConstantSource
}

impl ConstantSource {
    /// Puts its values in the payload.
    pub fn payload() -> Self {
        Self(NodeSpec::new("CONSTANT_SOURCE"))
    }

    /// Puts its values in the metadata.
    pub fn metadata() -> Self {
        Self::payload().option("target", "METADATA")
    }

    setters! {
        /// Adds a value.
        variable(name: &str, value: impl Into<Template>) => ["variables", name] = value;
    }
}
