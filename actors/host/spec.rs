//! Describing a node from Rust. A builder writes the same `config` as a file does, so that both
//! go through one set of checks.

use std::fmt;

use serde_json::{Map, Value, json};

use super::template::{KeySource, append};
use super::{Budget, FailureMode, Key, Node, NodeType, SubAgents, Template};
use crate::secret::{REFERENCE_PREFIX, Secret, names_a_credential, spells_out_a_credential};

/// A key given in Rust is replaced in the `config` by a reference, whose name starts with this.
pub(crate) const GIVEN_PREFIX: &str = "given.";

/// The options of the built-in nodes that take text as an expression.
const EXPRESSIONS: [&str; 5] = ["arguments", "itemsPath", "messages", "selector", "tools"];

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
    /// What was wrong with the builder's calls. Loading the node reports it.
    pub(crate) mistakes: Vec<String>,
}

impl NodeSpec {
    /// A node of a built-in or registered type, such as `BRANCH`.
    pub fn new(node_type: impl Into<String>) -> Self {
        Self {
            kind: node_type.into(),
            config: Map::new(),
            in_memory: InMemoryParts::default(),
            mistakes: Vec::new(),
        }
    }

    /// An application's own node. The supervisor starts from a fresh clone after a panic.
    pub fn custom<N: Node + Clone>(node: N) -> Self {
        let mut spec = Self::new("CUSTOM");
        spec.in_memory.node_type = Some(NodeType::custom(move |_| Some(node.clone())));
        spec
    }

    /// Sets the option at `path`. A literal key is kept as a secret.
    pub(crate) fn put(&mut self, path: &[&str], value: Template) {
        match value.constant_text().filter(|text| spells_out_a_key(path, text)) {
            Some(key) => self.put_key(path, Secret::from(key).into()),
            None => self.write(path, value, |option, value| *option = value),
        }
    }

    /// Adds to the list at `path`.
    pub(crate) fn add(&mut self, path: &[&str], more: Template) {
        self.write(path, more, append);
    }

    /// Adds to the map at `path`.
    pub(crate) fn merge(&mut self, path: &[&str], more: Template) {
        self.write(path, more, merge);
    }

    pub(crate) fn put_by_name(&mut self, name: &str, value: Template) {
        self.put(&[name], if EXPRESSIONS.contains(&name) { value.or_expression() } else { value });
    }

    /// Keeps a key out of the `config`, which may be stored. A reference stays a reference.
    pub(crate) fn put_key(&mut self, path: &[&str], Key(key): Key) {
        let reference = match key {
            KeySource::Reference(reference) => reference,
            KeySource::Given(secret) => {
                let name = format!("{GIVEN_PREFIX}{:016x}", crate::random::u64());
                let reference = Template::new(format!("{REFERENCE_PREFIX}{name}"));
                self.in_memory.secrets.push((name, secret));
                reference
            }
        };
        self.put(path, reference);
    }

    /// Sets the entry `name` of the map `option`. A second entry of that name is a mistake.
    pub(crate) fn put_entry(&mut self, option: &str, name: &str, entry: Template) {
        if self.config.get(option).is_some_and(|entries| entries.get(name).is_some()) {
            self.mistakes.push(format!("two of its {option} are named '{name}'"));
        }
        self.put(&[option, name], entry);
    }

    /// Takes over the keys and the mistakes of `part`, such as a server, and returns its options.
    pub(crate) fn adopt(&mut self, part: Self) -> Template {
        self.in_memory.secrets.extend(part.in_memory.secrets);
        self.mistakes.extend(part.mistakes);
        Template::new(part.config)
    }

    /// Has `combine` put `value` at `path`, making maps on the way.
    fn write(&mut self, path: &[&str], value: Template, combine: fn(&mut Value, Value)) {
        self.mistakes.extend(value.mistake().map(|why| format!("{} {why}", path.join("."))));
        let Some((last, parents)) = path.split_last() else { return };
        let mut map = &mut self.config;
        for parent in parents {
            let Value::Object(inner) = map.entry(*parent).or_insert_with(|| json!({})) else {
                let why = format!("{} cannot be set, since {parent} is no map", path.join("."));
                return self.mistakes.push(why);
            };
            map = inner;
        }
        combine(map.entry(*last).or_insert(Value::Null), value.into_written());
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
    match path {
        ["headers" | "env", name] => names_a_credential(name),
        [.., "url" | "baseUrl"] => spells_out_a_credential(text),
        _ => false,
    }
}

fn merge(into: &mut Value, more: Value) {
    match (into, more) {
        (Value::Object(into), Value::Object(more)) => {
            for (key, value) in more {
                merge(into.entry(key).or_insert(Value::Null), value);
            }
        }
        (into, more) => *into = more,
    }
}

/// Builder methods: `name(argument: Type) => ["path"] = value;`. The value converts into a
/// [`Template`]. `+=` adds to a list, and `|=` to a map.
macro_rules! setters {
    (@write $spec:expr, =, $path:expr, $value:expr) => { $spec.put($path, $value) };
    (@write $spec:expr, +=, $path:expr, $value:expr) => { $spec.add($path, $value) };
    (@write $spec:expr, |=, $path:expr, $value:expr) => { $spec.merge($path, $value) };
    ($($(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*) => [$($key:expr),+] $how:tt $value:expr;)*) => {
        $(
            $(#[$doc])*
            pub fn $name(mut self, $($argument: $type),*) -> Self {
                let value: $crate::Template = Into::into($value);
                $crate::actors::host::setters!(@write self.spec(), $how, &[$($key),+], value);
                self
            }
        )*
    };
}
pub(crate) use setters;

/// The methods that every node's builder has.
macro_rules! common_setters {
    () => {
        /// Sets any option by its name in a workflow file, in place of what it had. The expressions
        /// in a JSON map, as in `mapping`, are evaluated, so none of them may come from a user.
        pub fn option(mut self, name: &str, value: impl Into<$crate::Template>) -> Self {
            self.spec().put_by_name(name, value.into());
            self
        }

        $crate::actors::host::setters! {
            /// How many messages it works on at once: the size of its mailbox. 16 by default.
            concurrency(messages: usize) => ["concurrency"] = messages;
            /// The limit on one attempt at a message: `timeoutSeconds`.
            node_timeout(limit: std::time::Duration) => ["timeoutSeconds"] = limit.as_secs_f64();
            /// What becomes of a message that it fails on: `engine.onError`.
            on_error(policy: $crate::OnError) => ["engine", "onError"] = serde_json::json!(policy);
            /// How often a message is tried whose failures are transient: `engine.retry.maxAttempts`.
            max_attempts(attempts: u32) => ["engine", "retry", "maxAttempts"] = attempts;
            /// The wait before the second attempt, which doubles for each later one up to `longest`.
            backoff(first: std::time::Duration, longest: std::time::Duration) => ["engine", "retry"] |= serde_json::json!({ "backoffMs": first.as_secs_f64() * 1e3, "maxBackoffMs": longest.as_secs_f64() * 1e3 });
            /// A limit on one attempt that nothing restarts: `engine.elementTimeoutMs`.
            element_timeout(limit: std::time::Duration) => ["engine", "elementTimeoutMs"] = limit.as_secs_f64() * 1e3;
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

    setters! {
        /// Adds limits on the calls that the node makes.
        budget(budget: Budget) => ["budget"] += budget;
        /// What to do with a call that failed.
        failure_mode(mode: FailureMode) => ["failureMode"] = json!(mode);
        /// Emits on `success` or `failure`. It needs `FailureMode::Continue`.
        route_by_status() => ["routeByStatus"] = true;
    }
}

impl<N: Node + Clone> From<N> for NodeSpec {
    fn from(node: N) -> Self {
        Self::custom(node)
    }
}
