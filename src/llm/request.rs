//! A model request in a form common to all providers, and the encoding that all formats share.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Map, Value};

use super::names::ToolAliases;
use super::quirks::Quirk;
use super::reasoning::ReasoningFilter;
use super::schema::{is_small_enough_for_anthropic, system_with_schema};
use super::tools::EncodedTools;
use super::turn::Encoding;
use super::wire::{Format, Marks, TurnView, json};
use super::{Caching, Quirks, Role, Route, ToolSet, Turn};

/// Room for the fields of a request that do not grow with it.
const FIXED_FIELDS_BYTES: usize = 320;
/// Room for the marks and fields that ask for caching.
const CACHING_BYTES: usize = 400;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ChatRequest<'a> {
    pub(crate) model: &'a str,
    pub(crate) system: Option<&'a str>,
    pub(crate) turns: &'a [Arc<Turn>],
    pub(crate) tools: Option<&'a ToolSet>,
    pub(crate) temperature: Option<f64>,
    pub(crate) max_tokens: Option<u64>,
    pub(crate) output_schema: Option<&'a Value>,
    /// Merged into the encoded request: objects merge key by key, and a null removes a key.
    pub(crate) extra_body: Option<&'a Map<String, Value>>,
    pub(crate) stream: bool,
    pub(crate) caching: Caching,
    /// The model's window, if it is known. Some limits on files depend on it.
    pub(crate) window: Option<u64>,
    /// Those that the server's errors have shown. The route's are added as the request is encoded.
    pub(crate) quirks: Quirks,
}

impl<'a> ChatRequest<'a> {
    /// Encodes the request as JSON, reusing the memory of `buffer`.
    pub(crate) fn encode(&self, route: &Route, buffer: Vec<u8>) -> Vec<u8> {
        self.as_sent_to(route, |request| request.write(route, buffer))
    }

    /// Calls `then` with the request as `route` takes it: with all its quirks, within its limits on
    /// files, and with the schema in the prompt if its own field will not carry it.
    pub(super) fn as_sent_to<T>(
        &self,
        route: &Route,
        then: impl FnOnce(&ChatRequest<'_>) -> T,
    ) -> T {
        let within_limits = self.turns_within_limits(route);
        let turns = within_limits.as_deref().unwrap_or(self.turns);
        let request = ChatRequest { quirks: self.quirks.and(route.quirks), turns, ..*self };
        let Some(schema) = self.output_schema else { return then(&request) };
        let is_refused = request.quirks.has(Quirk::NoSchemaField)
            || (route.format == Format::Anthropic && !is_small_enough_for_anthropic(schema));
        if !is_refused && !self.removes(route.format.schema_path()) {
            return then(&request);
        }
        let system = system_with_schema(self.system, schema);
        let output_schema = self.output_schema.filter(|_| !is_refused);
        then(&ChatRequest { system: Some(&system), output_schema, ..request })
    }

    /// Whether `extra_body` takes out the object at `path`, or gives it another type.
    fn removes(&self, path: &[&str]) -> bool {
        let mut extra = self.extra_body;
        for key in path {
            let Some(value) = extra.and_then(|map| map.get(*key)) else { return false };
            let is_retyped = matches!(value["type"].as_str(), Some("json_object" | "text"));
            if !value.is_object() || is_retyped {
                return true;
            }
            extra = value.as_object();
        }
        false
    }

    fn write(&self, route: &Route, buffer: Vec<u8>) -> Vec<u8> {
        let mut body = Body::new(route, self, buffer);
        body.field("model", self.model);
        body.field("stream", self.stream);
        if let Some(tools) = self.encoded_tools(route.format) {
            // The system prompt's mark covers the tools, so they need one only without it.
            let need_a_mark = route.format == Format::Anthropic && self.system().is_none();
            // This is the only way to a tool that the server runs, so it adds to the others.
            let more = body.take_extra_list("tools");
            body.raw("tools", |out| {
                out.extend_from_slice(&tools.bytes);
                if need_a_mark && let Some(marks) = Marks::of(route, self) {
                    marks.mark_last(out, b"}]");
                }
                if !more.is_empty() {
                    out.pop();
                    out.push(b',');
                    more.iter().for_each(|tool| json::item(out, tool));
                    json::close(out, b"]");
                }
            });
        }
        route.format.write_request(&mut body, route, self);
        body.finish()
    }

    /// The system prompt, unless it is blank.
    pub(super) fn system(&self) -> Option<&'a str> {
        self.system.filter(|system| !system.trim().is_empty())
    }

    /// The tools, unless there are none: providers refuse an empty list.
    pub(super) fn encoded_tools(&self, format: Format) -> Option<&'a EncodedTools> {
        self.tools.filter(|set| !set.tools().is_empty()).map(|set| set.encoded(format))
    }

    pub(super) fn extra(&self, key: &str) -> Option<&'a Value> {
        self.extra_body?.get(key)
    }
}

/// Writes the turns of one request, in order.
pub(super) struct HistoryWriter<'a> {
    format: Format,
    names: Option<&'a ToolAliases>,
    /// `None` when no turn has reasoning, which saves computing the fingerprints.
    filter: Option<ReasoningFilter>,
    marks: Option<Marks>,
    quirks: Quirks,
    written: usize,
    last_role: Option<Role>,
}

impl<'a> HistoryWriter<'a> {
    pub(super) fn new(route: &Route, request: &ChatRequest<'a>) -> Self {
        let has_reasoning = request.turns.iter().any(|turn| turn.reasoning().is_some());
        Self {
            format: route.format,
            names: request.encoded_tools(route.format).map(|encoded| &encoded.names),
            filter: has_reasoning.then(|| ReasoningFilter::new(route, request)),
            marks: Marks::of(route, request),
            quirks: request.quirks,
            written: 0,
            last_role: None,
        }
    }

    pub(super) fn write(&mut self, out: &mut Vec<u8>, turn: &Turn) {
        self.make_way_for(out, turn);
        let start = out.len();
        self.write_unmarked(out, turn);
        if let Some(marks) = &self.marks {
            marks.mark_turn(out, start, self.written, turn);
        }
        self.written += 1;
    }

    /// Writes the empty turn that some servers need before `turn`.
    fn make_way_for(&mut self, out: &mut Vec<u8>, turn: &Turn) {
        let follows_a_result = self.last_role.replace(turn.role()) == Some(Role::Tool);
        if follows_a_result && turn.role() == Role::User && self.quirks.has(Quirk::NoUserAfterTool)
        {
            let Self { format, names, quirks, .. } = *self;
            let turn = &Turn::assistant(String::new());
            TurnView { format, turn, reasoning: None, names, quirks }.write(out);
        }
    }

    fn write_unmarked(&mut self, out: &mut Vec<u8>, turn: &Turn) {
        let Self { format, names, quirks, .. } = *self;
        let reasoning = self.filter.as_mut().and_then(|filter| filter.pass(turn));
        let view = TurnView { format, turn, reasoning, names, quirks };
        let mentions_tools = !turn.actions().is_empty() || turn.tool_name().is_some();
        if mentions_tools && names.is_some_and(|names| !names.has_no_collisions()) {
            return view.write(out);
        }
        let encoding = Encoding { format, quirks, with_reasoning: reasoning.is_some() };
        turn.write(out, encoding, |out| view.write(out));
    }

    pub(super) fn write_all(mut self, out: &mut Vec<u8>, turns: &[Arc<Turn>]) {
        for run in turns.chunk_by(|a, b| a.role() == b.role()) {
            run.iter().for_each(|turn| self.write(out, turn));
            let are_results = self.last_role == Some(Role::Tool);
            if let Some(turn) = are_results.then(|| self.format.turn_for_files_of(run)).flatten() {
                self.make_way_for(out, &turn);
                self.format.write_turn_with_files(out, &turn);
            }
        }
    }
}

/// The request's top-level object. Each key is written once, and `extra_body` overrides it.
pub(super) struct Body<'a> {
    out: Vec<u8>,
    /// The entries of `extra_body` that have not been written yet.
    extra: Vec<(&'a String, &'a Value)>,
}

impl<'a> Body<'a> {
    fn new(route: &Route, request: &ChatRequest<'a>, mut out: Vec<u8>) -> Self {
        let turns: usize = request.turns.iter().map(|turn| turn.size_hint()).sum();
        let tools = request.encoded_tools(route.format).map_or(0, |encoded| encoded.bytes.len());
        let system = request.system.map_or(0, |text| text.len() + text.len() / 16);
        // Anthropic wraps tool results in messages, outside the turns' own bytes.
        let rest = FIXED_FIELDS_BYTES + request.model.len() + 16 * request.turns.len();
        let caching = if request.caching.is_on() { CACHING_BYTES } else { 0 };
        out.clear();
        out.reserve(turns + tools + system + rest + caching);
        out.push(b'{');
        Self { out, extra: request.extra_body.into_iter().flatten().collect() }
    }

    pub(super) fn len(&self) -> usize {
        self.out.len()
    }

    pub(super) fn field(&mut self, key: &str, value: impl Serialize) {
        match self.take_extra(key) {
            None => self.entry(key, &value),
            Some(extra) => {
                let mut merged = serde_json::to_value(value).unwrap_or_default();
                overlay(&mut merged, extra);
                self.entry_unless_null(key, &merged);
            }
        }
    }

    /// Writes the field if it is set. Providers differ on nulls, so none is ever sent.
    pub(super) fn optional(&mut self, key: &str, value: Option<impl Serialize>) {
        if let Some(value) = value {
            self.field(key, value);
        }
    }

    /// As [`Self::optional`], for text that may be long.
    pub(super) fn text(&mut self, key: &str, text: Option<&str>) {
        if let Some(text) = text {
            self.raw(key, |out| {
                json::string(out, text);
                json::close(out, b"");
            });
        }
    }

    /// Writes a list whose items `write` appends.
    pub(super) fn list(&mut self, key: &str, write: impl FnOnce(&mut Vec<u8>)) {
        self.raw(key, |out| {
            out.push(b'[');
            write(out);
            json::close(out, b"]");
        });
    }

    fn raw(&mut self, key: &str, write: impl FnOnce(&mut Vec<u8>)) {
        if let Some(extra) = self.take_extra(key) {
            return self.entry_unless_null(key, extra);
        }
        json::key(&mut self.out, key);
        write(&mut self.out);
        self.out.push(b',');
    }

    fn finish(mut self) -> Vec<u8> {
        for (key, value) in std::mem::take(&mut self.extra) {
            self.entry_unless_null(key, value);
        }
        json::close(&mut self.out, b"}");
        self.out
    }

    fn take_extra(&mut self, key: &str) -> Option<&'a Value> {
        let position = self.extra.iter().position(|(name, _)| *name == key)?;
        Some(self.extra.remove(position).1)
    }

    /// Empty unless `extra_body` has a list under `key`.
    fn take_extra_list(&mut self, key: &str) -> &'a [Value] {
        let is_a_list = self.extra.iter().any(|(name, value)| *name == key && value.is_array());
        let list = is_a_list.then(|| self.take_extra(key)?.as_array()).flatten();
        list.map(Vec::as_slice).unwrap_or_default()
    }

    fn entry(&mut self, key: &str, value: &impl Serialize) {
        json::key(&mut self.out, key);
        json::item(&mut self.out, value);
    }

    fn entry_unless_null(&mut self, key: &str, value: &Value) {
        if !value.is_null() {
            self.entry(key, value);
        }
    }
}

/// Merges `extra` into `base`. It recurses only as deep as `base`, which the codecs wrote.
fn overlay(base: &mut Value, extra: &Value) {
    match (base, extra) {
        (Value::Object(base), Value::Object(extra)) => {
            for (key, value) in extra {
                if value.is_null() {
                    base.shift_remove(key);
                } else {
                    overlay(base.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (base, extra) => *base = extra.clone(),
    }
}

impl ChatRequest<'_> {
    /// The most tokens that the reply can have. `None` if there is no limit, or if `extra_body` may
    /// override it.
    pub(crate) fn most_output_tokens(&self) -> Option<u64> {
        const LIFTING: [&str; 4] =
            ["max_tokens", "max_completion_tokens", "max_output_tokens", "n"];
        let lifts = |body: &Map<String, Value>| {
            LIFTING.iter().any(|key| body.contains_key(*key))
                || body.get("options").is_some_and(|options| options.get("num_predict").is_some())
        };
        self.max_tokens.filter(|_| !self.extra_body.is_some_and(lifts))
    }
}
