//! Describing a node from Rust. A builder writes the same `config` as a file does, so that both
//! go through one set of checks.

use std::fmt;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::{Node, NodeType, SubAgents};
use crate::policy::period::Period;
use crate::secret::{REFERENCE_PREFIX, Secret, names_a_credential, spells_out_a_credential};

/// A key given in Rust is replaced in the `config` by a reference, whose name starts with this.
pub(crate) const GIVEN_PREFIX: &str = "given.";

/// The parts of a node described in Rust that no store can keep: its code and its keys.
#[derive(Clone, Default)]
pub(crate) struct InMemoryParts {
    pub node_type: Option<NodeType>,
    pub secrets: Vec<(String, Secret)>,
    /// The workflows that it was given. A run stores these, but for their own such parts.
    pub sub_agents: SubAgents,
}

/// A node of any type, with options by name. The typed builders convert into it.
#[derive(Clone)]
pub struct NodeSpec {
    pub(crate) kind: String,
    pub(crate) config: Map<String, Value>,
    pub(crate) in_memory: InMemoryParts,
}

impl NodeSpec {
    /// A node of a built-in or registered type, such as `BRANCH`.
    pub fn new(node_type: impl Into<String>) -> Self {
        Self { kind: node_type.into(), config: Map::new(), in_memory: InMemoryParts::default() }
    }

    /// An application's own node. The supervisor starts from a fresh clone after a panic.
    pub fn custom<N: Node + Clone>(node: N) -> Self {
        let mut spec = Self::new("CUSTOM");
        spec.in_memory.node_type = Some(NodeType::custom(move |_| Some(node.clone())));
        spec
    }

    /// Sets the option at `path`, making maps on the way. A literal key is kept as a secret.
    pub(crate) fn put(&mut self, path: &[&str], value: Value) {
        let Some((last, parents)) = path.split_last() else { return };
        if let Some(text) = value.as_str().filter(|text| spells_out_a_key(path, text)) {
            return self.put_secret(path, text.into());
        }
        let mut map = &mut self.config;
        for parent in parents {
            let parent = map.entry(*parent).or_insert_with(|| json!({}));
            let Value::Object(inner) = parent else { return };
            map = inner;
        }
        map.insert((*last).into(), value);
    }

    /// Keeps `secret` out of the `config`, which may be stored. A reference stays a reference.
    pub(crate) fn add_to_list(&mut self, key: &str, items: impl IntoIterator<Item = Value>) {
        let list = self.config.entry(key).or_insert(Value::Null);
        let earlier = match list.take() {
            Value::Null => Vec::new(),
            Value::Array(earlier) => earlier,
            single => vec![single],
        };
        *list = earlier.into_iter().chain(items).collect();
    }

    pub(crate) fn put_secret(&mut self, path: &[&str], secret: Secret) {
        if [REFERENCE_PREFIX, "${env."].iter().any(|start| secret.expose().starts_with(start)) {
            return self.put(path, secret.expose().into());
        }
        let name = format!("{GIVEN_PREFIX}{:016x}", crate::random::u64());
        self.put(path, format!("{REFERENCE_PREFIX}{name}").into());
        self.in_memory.secrets.push((name, secret));
    }

    fn spec(&mut self) -> &mut Self {
        self
    }
}

impl fmt::Debug for NodeSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(&self.kind).field(&self.config).finish()
    }
}

fn spells_out_a_key(path: &[&str], text: &str) -> bool {
    let holds_a_key = match path {
        ["headers" | "env", name] => names_a_credential(name),
        [.., "url" | "baseUrl"] => spells_out_a_credential(text),
        _ => false,
    };
    holds_a_key && !text.contains("${") && !text.starts_with(REFERENCE_PREFIX)
}

pub(crate) fn texts(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}

/// Builder methods: `name(argument: Type) => ["path"] = value;`.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*) => [$($key:expr),+] = $value:expr;)*) => {
        $(
            $(#[$doc])*
            pub fn $name(mut self, $($argument: $type),*) -> Self {
                self.spec().put(&[$($key),+], serde_json::json!($value));
                self
            }
        )*
    };
}
pub(crate) use setters;

/// The methods that every node's builder has.
macro_rules! common_setters {
    () => {
        $crate::actors::host::setters! {
            /// Sets any option by its name in a workflow file.
            option(name: &str, value: impl Into<serde_json::Value>) => [name] = value.into();
            /// How many messages it works on at once: the size of its mailbox. 16 by default.
            concurrency(messages: usize) => ["concurrency"] = messages;
            /// The limit on one attempt at a message: `timeoutSeconds`.
            node_timeout(limit: std::time::Duration) => ["timeoutSeconds"] = limit.as_secs_f64();
            /// What becomes of a message that it fails on: `engine.onError`.
            on_error(policy: $crate::OnError) => ["engine", "onError"] = policy;
        }
    };
}
pub(crate) use common_setters;

/// Declares the typed builder of a built-in node.
macro_rules! node_builder {
    ($(#[$doc:meta])* $builder:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $builder($crate::NodeSpec);

        impl $builder {
            $crate::actors::host::common_setters!();

            fn spec(&mut self) -> &mut $crate::NodeSpec {
                &mut self.0
            }
        }

        impl From<$builder> for $crate::NodeSpec {
            fn from(builder: $builder) -> Self {
                builder.0
            }
        }
    };
}
pub(crate) use node_builder;

impl NodeSpec {
    common_setters!();
}

impl<N: Node + Clone> From<N> for NodeSpec {
    fn from(node: N) -> Self {
        Self::custom(node)
    }
}

/// Limits on all the calls of one run, of one spawned node, or of one period. At most one call
/// overshoots.
///
/// ```
/// use callboard::{Budget, Period};
///
/// let each_customer = Budget::new().max_cost(0.2).per(Period::Day).by("${start.customer}");
/// let budget = Budget::new().max_calls(30).and(each_customer);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Budget {
    own: Map<String, Value>,
    others: Vec<Map<String, Value>>,
}

impl Serialize for Budget {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.others.is_empty() {
            true => self.own.serialize(serializer),
            false => serializer.collect_seq([&self.own].into_iter().chain(&self.others)),
        }
    }
}

impl Budget {
    /// A budget with no limit yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Input and output tokens together.
    pub fn max_tokens(self, tokens: u64) -> Self {
        self.with("maxTokens", tokens)
    }

    /// Cost: in dollars, or in the unit of the node's own `prices`.
    pub fn max_cost(self, cost: f64) -> Self {
        // JSON would turn a cost that is not finite into `null`, which is no limit at all.
        self.with("maxCost", if cost.is_finite() { json!(cost) } else { json!(cost.to_string()) })
    }

    /// Model and tool calls together. This one is exact.
    pub fn max_calls(self, calls: u64) -> Self {
        self.with("maxCalls", calls)
    }

    /// Counts apart from the run, together with the other nodes that name this agent.
    pub fn agent(self, name: &str) -> Self {
        self.with("agent", name)
    }

    /// Ends the whole run once it is used up, past every retry and route.
    pub fn hard_stop(self) -> Self {
        self.with("hardStop", true)
    }

    /// Counts all the workflow's runs in each such period, in every process that shares the store.
    pub fn per(self, period: Period) -> Self {
        self.with("per", period.to_string())
    }

    /// The IANA time zone in which its periods begin, in place of UTC.
    pub fn timezone(self, name: &str) -> Self {
        self.with("timezone", name)
    }

    /// Counts each period apart for each value of `template`, such as `${start.customer}`.
    pub fn by(self, template: &str) -> Self {
        self.with("by", template)
    }

    /// Has `other` hold as well. The other methods do not change it.
    pub fn and(mut self, other: Self) -> Self {
        self.others.extend([other.own].into_iter().chain(other.others));
        self
    }

    fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.own.insert(key.into(), value.into());
        self
    }
}
