//! Reading a node's `config`, gathering every mistake on the way.

mod budget;
mod dynamic;
pub(crate) mod parse;
mod policy;

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub(crate) use self::budget::{BudgetOption, RunStart};
pub use self::dynamic::Text;
pub(crate) use self::dynamic::{Computed, Dynamic, StartScope};
use self::parse::Parse;
pub use self::policy::{FailureMode, OnError};
pub(crate) use self::policy::{Policy, backoff, read_concurrency};
use crate::expr::{
    EnvRef, Environment, Expression, JsonTemplate, Missing, Root, Template, Variables,
    mentions_a_secret, refuse_secrets,
};
use crate::llm::ModelAddress;
use crate::message::Payload;
use crate::secret::Secret;
use crate::suggest::did_you_mean;
use crate::workflow::Place;

/// Something that a node expects of the runtime that runs it.
#[derive(Clone, Debug)]
pub(crate) enum Requirement {
    Route(String),
    Function(String),
    Model(String),
}

/// Where a model node's prices come from.
pub(crate) enum PriceSource {
    /// It has `prices`, or a placeholder leaves the matter open until it makes a call.
    Options,
    Table(ModelAddress),
}

/// What the loader learns from reading a node's options, beside the node itself.
#[derive(Default)]
pub(crate) struct ParsedOptions {
    pub faults: Vec<(Place, String)>,
    pub requirements: Vec<(Place, Requirement)>,
    pub reads_nodes: Vec<String>,
    /// Where the options that are settled at load get their variables.
    pub environment: Environment,
    pub read_at_load: BTreeSet<EnvRef>,
    /// The variables in addresses and credentials, which are never stored.
    pub read_live: BTreeSet<EnvRef>,
    pub ports_needing_edges: Vec<String>,
    pub budgets: Vec<BudgetOption>,
    pub policy: Policy,
    /// One for each model that the node may call.
    pub price_sources: Vec<PriceSource>,
    /// It has a server whose process or session must not exist once on each thread.
    pub needs_one_thread: bool,
    /// It picks its port by what a person decided.
    pub routes_decisions: bool,
    /// The ids of the conversations that it uses.
    pub session_ids: Vec<Template>,
    /// Every top-level option that was looked for.
    pub names: Vec<&'static str>,
}

impl ParsedOptions {
    pub(crate) fn with(pinned: &Variables) -> Self {
        Self {
            environment: Environment { pinned: pinned.clone(), ..Environment::default() },
            ..Self::default()
        }
    }
}

/// A node's `config`, as its constructor reads it. An option that is never read is reported as
/// unknown, and a `null` counts as absent.
pub struct Options<'a> {
    config: &'a Map<String, Value>,
    place: Place,
    /// Goes before an option's name in errors, as `engine.` does.
    prefix: String,
    known: Vec<&'static str>,
    /// The options that may name a secret. In any other, that is a mistake.
    taking_secrets: Vec<String>,
    /// A required option is missing, so the constructor may have returned without reading the rest.
    cut_short: bool,
    pub(crate) secrets: &'a [(String, Secret)],
    pub(crate) parsed: &'a mut ParsedOptions,
}

impl<'a> Options<'a> {
    /// Reads `config` with `read`, then reports the keys that it left.
    pub(crate) fn read<T>(
        config: &'a Map<String, Value>,
        place: Place,
        secrets: &'a [(String, Secret)],
        parsed: &'a mut ParsedOptions,
        read: impl FnOnce(&mut Options<'_>) -> T,
    ) -> T {
        let prefix = String::new();
        let known = Vec::new();
        let cut_short = false;
        let taking_secrets = Vec::new();
        let mut options =
            Self { config, place, prefix, known, taking_secrets, cut_short, secrets, parsed };
        let value = read(&mut options);
        options.report_secrets();
        options.report_unknown();
        options.parsed.names = options.known;
        value
    }

    /// An option of any type that serde can read.
    pub fn get<T: DeserializeOwned>(&mut self, key: &'static str) -> Option<T> {
        self.fixed(key, |key, value| T::deserialize(value).map_err(|e| format!("{key}: {e}")))
    }

    /// The same, but a mistake if absent. `None` has been reported: pass it on with `?`.
    pub fn require<T: DeserializeOwned>(&mut self, key: &'static str) -> Option<T> {
        self.mandatory(key);
        let value = self.get(key);
        self.cut_short |= value.is_none();
        value
    }

    /// Text with `${...}` placeholders, for [`Context::render`](crate::Context::render) to fill in.
    pub fn text(&mut self, key: &'static str) -> Option<Text> {
        self.template(key).map(Text)
    }

    /// Reports a mistake at the line of `key`.
    pub fn fault(&mut self, key: &str, message: impl Into<String>) {
        self.parsed.faults.push((self.place.key(key), message.into()));
    }

    /// An option as it was written. This also marks it as known.
    pub(crate) fn raw(&mut self, key: &'static str) -> Option<&'a Value> {
        if !self.known.contains(&key) {
            self.known.push(key);
        }
        self.config.get(key).filter(|value| !value.is_null())
    }

    /// Whether `key` has a value that is not blank.
    pub(crate) fn has(&mut self, key: &'static str) -> bool {
        self.raw(key).is_some_and(|value| value.as_str().is_none_or(|s| !s.trim().is_empty()))
    }

    pub(crate) fn is_null(&self, key: &str) -> bool {
        self.config.get(key).is_some_and(Value::is_null)
    }

    pub(crate) fn mandatory(&mut self, key: &'static str) {
        if !self.has(key) {
            self.fault(key, format!("{} is mandatory", self.name(key)));
        }
    }

    /// Refuses an option that is known elsewhere, but would have no effect here.
    pub(crate) fn refuse(&mut self, key: &'static str, why: &str) {
        if self.config.contains_key(key) && self.raw(key).is_some() {
            // One mistake is enough for it.
            self.allow_secrets(key);
            self.fault(key, format!("{} {why}", self.name(key)));
        }
    }

    /// Says that whoever reads `key` deals with the secrets that it names.
    pub(crate) fn allow_secrets(&mut self, key: &str) {
        self.taking_secrets.push(key.into());
    }

    pub(crate) fn require_of_runtime(&mut self, key: &str, requirement: Requirement) {
        self.parsed.requirements.push((self.place.key(key), requirement));
    }

    /// Gives the value of `result`, or reports its error at the line of `key`.
    pub(crate) fn accept<T>(&mut self, key: &str, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.fault(key, message)).ok()
    }

    /// An option that is resolved once, at load. Its placeholders can only read `env`.
    pub(crate) fn fixed<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&str, &Value) -> Result<T, String>,
    ) -> Option<T> {
        self.deny_secrets(key)?;
        let tree = self.tree(key)?;
        let name = self.name(key);
        EnvRef::collect(self.raw(key)?, &mut self.parsed.read_at_load);
        let value = if tree.templates().iter().all(|text| text.reads_only(&[Root::Env])) {
            let scope = StartScope::new(&Payload::default(), &self.parsed.environment);
            let value = tree.render(&scope, Missing::Fail).map_err(|e| format!("{name}: {e}"));
            value.and_then(|value| parse(&name, &value))
        } else {
            Err(format!("{name} is settled at load, so its only placeholder is ${{env.NAME}}"))
        };
        self.accept(key, value)
    }

    /// An option that may hold placeholders. Without any, it is checked now.
    pub(crate) fn dynamic<T>(&mut self, key: &'static str, parse: Parse<T>) -> Option<Dynamic<T>> {
        let template = self.tree(key)?;
        self.dynamic_from(key, template, parse)
    }

    pub(crate) fn dynamic_from<T>(
        &mut self,
        key: &str,
        template: JsonTemplate,
        parse: Parse<T>,
    ) -> Option<Dynamic<T>> {
        let name = self.name(key);
        match template.constant() {
            Some(value) => self.accept(key, parse(&name, value)).map(Dynamic::Fixed),
            None => Some(Dynamic::PerMessage { name, template, parse }),
        }
    }

    pub(crate) fn dynamic_or<T>(
        &mut self,
        key: &'static str,
        parse: Parse<T>,
        or: T,
    ) -> Dynamic<T> {
        self.dynamic(key, parse).unwrap_or(Dynamic::Fixed(or))
    }

    /// An option that is text with placeholders.
    pub(crate) fn template(&mut self, key: &'static str) -> Option<Template> {
        let value = self.deny_secrets(key)?;
        self.template_in(key, value)
    }

    /// A template from `value`, which is `key` or a part of it. It may name secrets.
    pub(crate) fn template_in(&mut self, key: &str, value: &Value) -> Option<Template> {
        let name = self.name(key);
        if value.is_f64() {
            // `3.10` has become 3.1 by now, and what was typed cannot be told any more.
            self.fault(key, format!("{name} must be text: put quotes around the number"));
            return None;
        }
        let parse = |text: String| Template::parse(&text).map_err(|e| format!("{name}: {e}"));
        let template = self.accept(key, parse::text(&name, value).and_then(parse))?;
        self.parsed.reads_nodes.extend(template.node_ids().map(String::from));
        Some(template)
    }

    /// An option that is any JSON value, with placeholders in its strings.
    pub(crate) fn tree(&mut self, key: &'static str) -> Option<JsonTemplate> {
        let value = self.raw(key)?;
        self.tree_in(key, value)
    }

    /// As [`Options::tree`], from `value`, which stands for `key`.
    pub(crate) fn tree_in(&mut self, key: &str, value: &Value) -> Option<JsonTemplate> {
        let parsed = JsonTemplate::parse(value);
        let tree = self.accept(key, parsed.map_err(|e| format!("{}: {e}", self.name(key))))?;
        for template in tree.templates() {
            self.parsed.reads_nodes.extend(template.node_ids().map(String::from));
        }
        Some(tree)
    }

    pub(crate) fn expression(&mut self, key: &'static str) -> Option<Expression> {
        let value = self.raw(key)?;
        self.expression_in(key, value)
    }

    /// An expression from `value`, which is `key` or a part of it.
    pub(crate) fn expression_in(&mut self, key: &str, value: &Value) -> Option<Expression> {
        let name = self.name(key);
        let parse = |text: String| Expression::parse(&text).map_err(|e| format!("{name}: {e}"));
        let expression = self.accept(key, parse::text(&name, value).and_then(parse))?;
        self.parsed.reads_nodes.extend(expression.node_ids().map(String::from));
        Some(expression)
    }

    /// An option that is written out, or else is an expression.
    pub(crate) fn computed(&mut self, key: &'static str) -> Option<Computed> {
        match self.raw(key)? {
            Value::String(text) if !text.trim_start().starts_with("${") => {
                self.expression(key).map(Computed::Expression)
            }
            _ => self.tree(key).map(Computed::Written),
        }
    }

    /// Reads the map under `key` as options of its own.
    pub(crate) fn nested<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&mut Options<'_>) -> T,
    ) -> Option<T> {
        let value = self.raw(key)?;
        self.allow_secrets(key);
        self.within(self.place.key(key), format!("{}.", self.name(key)), value, read)
    }

    /// Reads each entry of the map under `key` as options of its own. `noun` is what errors call one.
    pub(crate) fn each_nested<T>(
        &mut self,
        key: &'static str,
        noun: &str,
        mut read: impl FnMut(&str, &mut Options<'_>) -> T,
    ) -> Vec<T> {
        let Some(value) = self.raw(key) else { return Vec::new() };
        self.allow_secrets(key);
        let entries = self.accept(key, value.as_object().ok_or(format!("{key} must be a map")));
        let read_entry = |(name, value): (&String, &Value)| {
            let place = self.place.key(key).key(name);
            let earlier_faults = self.parsed.faults.len();
            let entry = self.within(place, String::new(), value, |options| read(name, options));
            for (_, fault) in self.parsed.faults.iter_mut().skip(earlier_faults) {
                *fault = format!("{noun} '{name}': {fault}");
            }
            entry
        };
        entries.into_iter().flatten().filter_map(read_entry).collect()
    }

    /// Reads each item of the list under `key` as options of its own.
    pub(crate) fn each_listed<T>(
        &mut self,
        key: &'static str,
        mut read: impl FnMut(&mut Options<'_>) -> T,
    ) -> Vec<T> {
        let Some(value) = self.raw(key) else { return Vec::new() };
        self.allow_secrets(key);
        let items = self.accept(key, value.as_array().ok_or(format!("{key} must be a list")));
        let read_item = |(index, value)| {
            let place = self.place.key(key).index(index);
            self.within(place, format!("{key}[{index}]."), value, &mut read)
        };
        items.into_iter().flatten().enumerate().filter_map(read_item).collect()
    }

    fn within<T>(
        &mut self,
        place: Place,
        prefix: String,
        value: &Value,
        read: impl FnOnce(&mut Options<'_>) -> T,
    ) -> Option<T> {
        let Some(config) = value.as_object() else {
            let name = prefix.strip_suffix('.').unwrap_or("this entry");
            self.parsed.faults.push((place, format!("{name} must be a map")));
            return None;
        };
        let known = Vec::new();
        let cut_short = false;
        let secrets = self.secrets;
        let parsed = &mut *self.parsed;
        let taking_secrets = Vec::new();
        let mut inner =
            Options { config, place, prefix, known, taking_secrets, cut_short, secrets, parsed };
        let value = read(&mut inner);
        inner.report_secrets();
        inner.report_unknown();
        Some(value)
    }

    fn name(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// The value of an option that takes no secret. It is `None` if it names one, which is reported
    /// with the others.
    fn deny_secrets(&mut self, key: &'static str) -> Option<&'a Value> {
        self.raw(key).filter(|value| !mentions_a_secret(value))
    }

    fn report_secrets(&mut self) {
        for (key, value) in self.config {
            if self.known.contains(&key.as_str()) && !self.taking_secrets.contains(key) {
                self.accept(key, refuse_secrets(&self.name(key), value));
            }
        }
    }

    fn report_unknown(&mut self) {
        let config = self.config;
        for key in config.keys() {
            if self.known.contains(&key.as_str()) {
                continue;
            }
            let hint = did_you_mean(key, self.known.iter().copied());
            if !(self.cut_short && hint.is_empty()) {
                self.fault(key, format!("unknown option '{}'{hint}", self.name(key)));
            }
        }
    }
}
