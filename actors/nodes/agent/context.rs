//! The option `context`: compacting what the model is shown, before a request and after an overflow.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Memory, Toolbox};
use crate::actors::host::{Context, Dynamic, Options, parse};
use crate::actors::nodes::last_value_cache::LastValueCache;
use crate::actors::nodes::model::{Dialogue, as_failed_call};
use crate::failure::Failure;
use crate::llm::context::{Compaction, Rules, View, Window};
use crate::llm::{Completion, Turn};

const CONTEXT: &str = "context";
const DEFAULT_MAX_RESULT_TOKENS: u32 = 5_000;
const DEFAULT_KEEP_ROUNDS: u32 = 8;
/// For a large result, unless `keepRounds` is set.
const DEFAULT_KEEP_LARGE_ROUNDS: u32 = 2;

#[derive(Default)]
pub(super) struct ContextOptions {
    window: Option<Dynamic<u32>>,
    max_result_tokens: Option<Dynamic<u32>>,
    keep_rounds: Option<Dynamic<u32>>,
    /// The window that a provider has stated for the model of this name.
    learned_window: LastValueCache<String, u64>,
}

/// Keeps one dialogue inside its model's window.
pub(super) struct Compactor<'a> {
    options: &'a ContextOptions,
    pub view: View,
}

impl ContextOptions {
    /// `None` for `context: false`.
    pub(super) fn read(options: &mut Options<'_>) -> Option<Self> {
        if options.raw(CONTEXT).is_some_and(|value| value.is_object()) {
            return options.nested(CONTEXT, |options| Self {
                window: options.dynamic("window", parse::count),
                max_result_tokens: options.dynamic("maxResultTokens", parse::count),
                keep_rounds: options.dynamic("keepRounds", parse::count),
                ..Self::default()
            });
        }
        let is_on = options.fixed(CONTEXT, |key, value| {
            parse::boolean(key, value).map_err(|_| {
                format!("{key} must be false, or a map of {{window, maxResultTokens, keepRounds}}")
            })
        });
        is_on.unwrap_or(true).then(Self::default)
    }

    /// For a dialogue that has not begun. Its first turns are `examples`.
    pub(super) async fn open(
        &self,
        dialogue: &Dialogue<'_>,
        examples: usize,
        toolbox: &Toolbox,
        cx: &Context,
    ) -> Result<Compactor<'_>, Failure> {
        let value = |option: &Option<Dynamic<u32>>| {
            option.as_ref().map_or(Ok(None), |option| option.value_if_set(cx))
        };
        let keep_rounds = value(&self.keep_rounds)?;
        let max_result_tokens = value(&self.max_result_tokens)?;
        let rules = Rules {
            reader: toolbox.reader().map(String::from),
            max_result_tokens: max_result_tokens.unwrap_or(DEFAULT_MAX_RESULT_TOKENS) as usize,
            keep_rounds: keep_rounds.unwrap_or(DEFAULT_KEEP_ROUNDS),
            keep_large_rounds: keep_rounds.unwrap_or(DEFAULT_KEEP_LARGE_ROUNDS),
        };
        let known = || Some(*self.learned_window.get(|model| model == dialogue.model_name())?);
        let learned = decide("context.window", dialogue, cx, known).await?;
        let size = match value(&self.window)?.map(u64::from) {
            Some(set) => Some(learned.map_or(set, |learned| learned.min(set))),
            None => learned.or_else(|| dialogue.listed_window()),
        };
        let window = Window::new(size, dialogue.max_tokens());
        let preamble = (dialogue.system(), &toolbox.offered);
        let view = View::new(rules, window, preamble, &dialogue.turns, examples);
        Ok(Compactor { options: self, view })
    }
}

impl Compactor<'_> {
    /// The model's next turn. Each overflow is followed by a smaller request, so this ends.
    pub(super) async fn next_turn(
        &mut self,
        dialogue: &mut Dialogue<'_>,
        memory: &mut Memory<'_>,
        toolbox: &Toolbox,
        cx: &Context,
    ) -> Result<Completion, Failure> {
        let Self { options, view } = self;
        let mut refused: Option<(u64, Failure)> = None;
        loop {
            view.catch_up(&dialogue.turns);
            // The table's window may be out of date. So a request fails unsent only if the user has
            // set the window, or the provider has already refused one.
            let trusts_window = options.window.is_some() || refused.is_some();
            let cannot_fit = view.size_that_cannot_fit();
            if cannot_fit.is_none() || !trusts_window {
                compact(view, dialogue, memory, toolbox, cx).await?;
            }
            if trusts_window {
                let has_not_shrunk = refused.as_ref().is_some_and(|(size, _)| view.size() >= *size);
                if has_not_shrunk || view.overflows() {
                    let size = cannot_fit.unwrap_or(view.size());
                    return Err(too_large(size, view.window(), refused.map(|(_, why)| why)));
                }
            }
            let failure = match dialogue.next(Some(&toolbox.offered), Some(&mut *view)).await {
                Ok(completion) => return Ok(completion),
                Err(failure) => failure,
            };
            let Some(overflow) = failure.overflow() else { return Err(failure) };
            if let Some(window) = overflow.window {
                options.learned_window.put(dialogue.model_name().into(), window);
            }
            view.note_overflow(overflow);
            refused = Some((view.size(), failure));
        }
    }
}

/// A summary may be followed by a clearing, for the results of the round that it leaves.
async fn compact(
    view: &mut View,
    dialogue: &mut Dialogue<'_>,
    memory: &mut Memory<'_>,
    toolbox: &Toolbox,
    cx: &Context,
) -> Result<(), Failure> {
    for (suffix, may_summarise) in [("", true), (".more", false)] {
        let planned = view.plan(may_summarise);
        if planned.is_none() && !cx.follows_a_journal() {
            break;
        }
        let step = format!("context.{}{suffix}", dialogue.next_exchange());
        match decide(&step, dialogue, cx, || planned).await? {
            Some(Compaction::Summarise { .. }) => {
                Box::pin(summarise(view, dialogue, memory, toolbox, cx)).await?
            }
            decided => {
                decided.inspect(|clearing| view.apply(clearing));
                break;
            }
        }
    }
    Ok(())
}

/// Adds a summary to the conversation. If the model fails to write one, it is made of excerpts.
async fn summarise(
    view: &mut View,
    dialogue: &mut Dialogue<'_>,
    memory: &mut Memory<'_>,
    toolbox: &Toolbox,
    cx: &Context,
) -> Result<(), Failure> {
    let step = format!("summary.{}", dialogue.next_exchange());
    // A script has replies only for the agent's own rounds.
    let has_a_model = cx.substitutes().model_of(cx.node_id()).is_none();
    let written = match has_a_model.then(|| view.summary_prompt()) {
        Some(prompt) => match dialogue.ask_aside(&step, prompt).await {
            Err(failure) if !failure.is_of_a_call() => return Err(failure),
            answer => answer.ok().filter(|text| !text.trim().is_empty()),
        },
        None => None,
    };
    let text = view.summary(written.as_deref(), &dialogue.turns, |call| toolbox.may_act(call));
    let summary = Turn::summary(cx.record(&step, (), text).await?).into();
    memory.add(&summary);
    dialogue.turns.push(summary);
    view.catch_up(&dialogue.turns);
    Ok(())
}

/// Journals a decision that precedes the dialogue's next request, if there is one to make.
///
/// A resumed run follows its journal, whatever this process knows or would decide. So it sends the
/// same bytes as before, and they are still in the provider's cache.
pub(super) async fn decide<T: Serialize + DeserializeOwned>(
    step: &str,
    dialogue: &Dialogue<'_>,
    cx: &Context,
    decision: impl FnOnce() -> Option<T>,
) -> Result<Option<T>, Failure> {
    if let Some(recorded) = cx.take_recorded(step) {
        return Ok(Some(recorded));
    }
    match decision().filter(|_| !dialogue.has_journaled_next_exchange()) {
        Some(decision) => Box::pin(cx.record(step, (), decision)).await.map(Some),
        None => Ok(None),
    }
}

fn too_large(size: u64, window: Window, refusal: Option<Failure>) -> Failure {
    let window = match window.size() {
        Some(tokens) => format!("of {tokens} tokens"),
        None => "of unknown size".into(),
    };
    let refusal = refusal.map(|failure| format!(" ({})", failure.cause())).unwrap_or_default();
    as_failed_call(Failure::new(format_args!(
        "what must stay in view has about {size} tokens, and does not fit the model's window \
         {window}{refusal}"
    )))
}
