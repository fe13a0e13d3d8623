//! Reading Responses replies, whole or streamed.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::llm::ReplyError;
use crate::llm::calls::CallDelta;
use crate::llm::reply::{CONTENT_FILTER, LENGTH, PartialReply};
use crate::llm::wire::json::{Text, event_type, parse, text};
use crate::llm::wire::{InputDetails, Reader};

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    delta: Option<Text<'a>>,
    #[serde(borrow)]
    item: Option<&'a RawValue>,
    #[serde(borrow)]
    response: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Response<'a> {
    #[serde(borrow)]
    model: Option<Text<'a>>,
    #[serde(borrow)]
    status: Option<Text<'a>>,
    #[serde(borrow)]
    output: Option<Vec<&'a RawValue>>,
    incomplete_details: Option<Incomplete>,
    usage: Option<Usage>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Incomplete {
    reason: Option<String>,
}

#[derive(Deserialize)]
struct Usage {
    input_tokens: Option<f64>,
    output_tokens: Option<f64>,
    input_tokens_details: Option<InputDetails>,
}

/// Items of unknown types may use the same keys for other things, so the type is read first.
#[derive(Deserialize)]
struct Kind<'a> {
    #[serde(borrow)]
    r#type: Option<Text<'a>>,
    #[serde(borrow)]
    phase: Option<Text<'a>>,
}

impl Kind<'_> {
    /// Whether the item is the model's commentary on its work, as opposed to its answer.
    fn is_commentary(&self) -> bool {
        text(&self.phase) == "commentary"
    }
}

#[derive(Deserialize)]
struct Item<'a> {
    #[serde(borrow)]
    content: Option<Vec<Part<'a>>>,
    #[serde(borrow)]
    summary: Option<Vec<Part<'a>>>,
    #[serde(borrow)]
    call_id: Option<Text<'a>>,
    #[serde(borrow)]
    name: Option<Text<'a>>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Part<'a> {
    #[serde(borrow)]
    text: Option<Text<'a>>,
    #[serde(borrow)]
    refusal: Option<Text<'a>>,
}

#[derive(Default)]
pub(in crate::llm::wire) struct ResponsesReader {
    /// The items that the stream has finished, for servers whose last event leaves them out.
    finished: Vec<Box<RawValue>>,
    calls_begun: usize,
    in_commentary: bool,
    kept: Option<Value>,
}

impl Reader for ResponsesReader {
    fn event(
        &mut self,
        partial: &mut PartialReply,
        name: &str,
        data: &str,
    ) -> Result<(), ReplyError> {
        let event = || parse::<Event<'_>>(data);
        match &*event_type(name, data)? {
            "response.output_text.delta" if self.in_commentary => {
                partial.reasoning_text.push_str(text(&event()?.delta));
            }
            "response.output_text.delta" => partial.text.push_str(text(&event()?.delta)),
            "response.refusal.delta" => partial.refusal.push_str(text(&event()?.delta)),
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
                partial.reasoning_text.push_str(text(&event()?.delta));
            }
            "response.output_item.added" => {
                let kind: Kind<'_> = parse(event()?.item.map_or("{}", RawValue::get))?;
                self.calls_begun += usize::from(text(&kind.r#type) == "function_call");
                self.in_commentary = kind.is_commentary();
            }
            "response.output_item.done" => {
                self.finished.extend(event()?.item.map(ToOwned::to_owned))
            }
            kind @ ("response.completed" | "response.incomplete" | "response.failed") => {
                let response = event()?.response.map_or("{}", RawValue::get);
                return self.end(partial, response, kind.strip_prefix("response."));
            }
            "error" | "response.error" => return Err(ReplyError::reported(data)),
            _ => {}
        }
        Ok(())
    }

    fn whole(&mut self, partial: &mut PartialReply, body: &str) -> Result<(), ReplyError> {
        self.end(partial, body, None)
    }

    fn into_reasoning(self: Box<Self>, _draft: &PartialReply) -> Option<Value> {
        self.kept
    }
}

impl ResponsesReader {
    /// Takes the final response. `announced` is the status that its event's name gives.
    fn end(
        &mut self,
        partial: &mut PartialReply,
        json: &str,
        announced: Option<&str>,
    ) -> Result<(), ReplyError> {
        let response: Response<'_> = parse(json)?;
        partial.report_model(text(&response.model));
        if let Some(usage) = &response.usage {
            partial.report_usage(usage.input_tokens, usage.output_tokens);
            let details = usage.input_tokens_details.unwrap_or_default();
            partial.report_cached(details.cached_tokens, details.cache_write_tokens);
        }
        if response.error.is_some() {
            return Err(ReplyError::reported(json));
        }
        match response.status.as_deref().or(announced) {
            None if response.output.is_none() => {
                return Err(ReplyError::unexpected(json, "no output"));
            }
            None | Some("completed") => {}
            Some("incomplete") => {
                let reason = response.incomplete_details.and_then(|details| details.reason);
                let is_filtered = reason.as_deref() == Some(CONTENT_FILTER);
                partial.report_finish(if is_filtered { CONTENT_FILTER } else { LENGTH })?;
            }
            Some(other) => return Err(ReplyError::Voided(format!("its status is {other}"))),
        }
        let mut items = response.output.unwrap_or_default();
        if items.len() < self.finished.len() {
            items = self.finished.iter().map(AsRef::as_ref).collect();
        }
        self.kept = add_items(partial, &items)?;
        if partial.calls.len() < self.calls_begun {
            return Err(ReplyError::cut_call(partial.finish_reason().unwrap_or("incomplete")));
        }
        partial.ended = true;
        Ok(())
    }
}

/// Adds to `partial` whatever the stream has not already given. Returns the items if they must be
/// sent back in later requests, which is unless they are all plain messages.
fn add_items(partial: &mut PartialReply, items: &[&RawValue]) -> Result<Option<Value>, ReplyError> {
    let mut answer = String::new();
    let mut refusal = String::new();
    let mut reasoning_text = String::new();
    let mut is_plain = true;
    for raw in items {
        let kind: Kind<'_> = parse(raw.get())?;
        let item = || parse::<Item<'_>>(raw.get());
        is_plain &= text(&kind.r#type) == "message" && kind.phase.is_none();
        match text(&kind.r#type) {
            "message" => {
                let said = if kind.is_commentary() { &mut reasoning_text } else { &mut answer };
                for part in item()?.content.iter().flatten() {
                    said.push_str(text(&part.text));
                    refusal.push_str(text(&part.refusal));
                }
            }
            "reasoning" => {
                let Item { summary, content, .. } = item()?;
                reasoning_text
                    .extend(summary.iter().chain(&content).flatten().map(|it| text(&it.text)));
            }
            "function_call" => {
                let Item { call_id, name, arguments, .. } = item()?;
                let id = text(&call_id);
                let name = text(&name);
                partial.calls.start(&CallDelta { index: None, id, name, arguments })?;
            }
            _ => {}
        }
    }
    catch_up(&mut partial.text, &answer);
    catch_up(&mut partial.refusal, &refusal);
    catch_up(&mut partial.reasoning_text, &reasoning_text);
    if is_plain {
        return Ok(None);
    }
    items.iter().map(|raw| parse::<Value>(raw.get())).collect::<Result<_, _>>().map(Some)
}

fn catch_up(streamed: &mut String, whole: &str) {
    streamed.push_str(whole.strip_prefix(streamed.as_str()).unwrap_or_default());
}
