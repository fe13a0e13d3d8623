//! What a model is shown of a conversation, and when that has to change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BYTES_PER_TOKEN, Window, reader, summary};
use crate::failure::Overflow;
use crate::llm::{Action, Parts, Role, ToolSet, Turn};

/// What it costs more to write a token to a provider's cache again than to read it, in reads.
/// Anthropic bills 1.25 times the input price for a write, and 0.1 times for a read.
const REWRITE_COST: usize = 12;
/// A smaller saving is not worth the risk that the model has to read a result back.
const LEAST_SAVING: usize = 4_000;
/// A result with more tokens than this is kept for [`Rules::keep_large_rounds`].
const LARGE_RESULT: usize = 2_000;
/// How much of a result that is too big is shown.
const PREVIEW_TOKENS: usize = 500;
const LONGEST_SUMMARY: usize = 8_000;

#[derive(Clone, Debug)]
pub(crate) struct Rules {
    /// The name of the tool that reads results back. Without it, every result stays whole.
    pub reader: Option<String>,
    pub max_result_tokens: usize,
    /// For how many rounds a result stays, while there is room.
    pub keep_rounds: u32,
    pub keep_large_rounds: u32,
}

/// A change to a view.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "compaction", rename_all = "camelCase")]
pub(crate) enum Compaction {
    /// These results, by their places in the conversation, give way to notes.
    Clear { results: Vec<usize>, tokens: usize },
    /// A summary takes the place of all but the task and the latest round.
    Summarise { tokens: usize },
}

pub(crate) struct View {
    rules: Rules,
    window: Window,
    shown: Vec<Arc<Turn>>,
    /// The size of `shown`.
    tokens: usize,
    /// The size of the system prompt and the tools.
    preamble: usize,
    /// How many turns at the start always stay.
    examples: usize,
    /// The size of the examples.
    examples_tokens: usize,
    /// How many of the conversation's turns have been taken in.
    taken: usize,
    /// What the user said last.
    task: Option<Arc<Turn>>,
    /// Where the model's latest turn is in `shown`, unless the task came after it.
    latest_round: Option<usize>,
    /// How many rounds have called a tool other than the reader.
    rounds: u32,
    clearable: Vec<Clearable>,
    /// The turns with files in what the user said last. They become clearable with the next message.
    task_files: Vec<Clearable>,
    /// The tokens that have been sent since the last compaction, and could have been cleared.
    carried: usize,
    /// See [`View::settled`].
    settled: [usize; 2],
    settled_tokens: usize,
}

/// A result that is in view, and is longer than its note would be, or a user's turn with files.
struct Clearable {
    result: Arc<Turn>,
    in_conversation: usize,
    in_view: usize,
    saving: usize,
    /// The round from which it need not stay.
    kept_until: u32,
}

impl View {
    /// The view of `turns`, of which the first are `examples`.
    ///
    /// It goes through the clearings that their rounds went through. So one message of a
    /// conversation begins as the one before it ended, and the provider's cache holds.
    pub(crate) fn new(
        rules: Rules,
        window: Window,
        (system, tools): (&str, &ToolSet),
        turns: &[Arc<Turn>],
        examples: usize,
    ) -> Self {
        let shown = turns.get(..examples).unwrap_or_default().to_vec();
        let tokens = shown.iter().map(|turn| turn.tokens()).sum();
        let mut view = Self {
            rules,
            window,
            preamble: system.len() / BYTES_PER_TOKEN + tools.tokens(),
            examples: shown.len(),
            examples_tokens: tokens,
            taken: shown.len(),
            shown,
            tokens,
            task: None,
            latest_round: None,
            rounds: 0,
            clearable: Vec::new(),
            task_files: Vec::new(),
            carried: 0,
            settled: [0; 2],
            settled_tokens: 0,
        };
        for turn in &turns[view.taken..] {
            match turn.role() {
                Role::User if !turn.is_summary() => {
                    view.task = Some(turn.clone());
                    view.latest_round = None;
                }
                Role::Assistant => view.clearing().iter().for_each(|it| view.apply(it)),
                _ => {}
            }
            view.take_in(turn);
        }
        view
    }

    pub(crate) fn replace_tools(&mut self, old: &ToolSet, new: &ToolSet) {
        self.preamble = (self.preamble + new.tokens()).saturating_sub(old.tokens());
    }

    /// Takes in the turns that the conversation has gained.
    pub(crate) fn catch_up(&mut self, turns: &[Arc<Turn>]) {
        turns.iter().skip(self.taken).for_each(|turn| self.take_in(turn));
    }

    pub(crate) fn shown(&self) -> &[Arc<Turn>] {
        &self.shown
    }

    /// How many turns the last two clearings left as they will stay. The next clearing changes only
    /// what comes after, so a cache entry that ends there outlives it.
    pub(crate) fn settled(&self) -> [usize; 2] {
        self.settled
    }

    pub(crate) fn window(&self) -> Window {
        self.window
    }

    /// The size of a request, as the provider would count it.
    pub(crate) fn size(&self) -> u64 {
        self.window.counted(self.preamble + self.tokens)
    }

    /// Whether a request is too large for the window.
    pub(crate) fn overflows(&self) -> bool {
        self.window.is_exceeded_by(self.preamble + self.tokens)
    }

    /// The size of what no compaction takes out of view, if that alone is too large for the window.
    pub(crate) fn size_that_cannot_fit(&self) -> Option<u64> {
        self.window.is_exceeded_by(self.fixed()).then(|| self.window.counted(self.fixed()))
    }

    /// Notes how many tokens the provider counted in the view as it is.
    pub(crate) fn note_count(&mut self, reported: u64) {
        self.window.note_count(self.preamble + self.tokens, reported);
    }

    /// Notes that the view as it is did not fit.
    pub(crate) fn note_overflow(&mut self, overflow: Overflow) {
        self.window.note_overflow(overflow, self.fixed(), self.history());
    }

    /// What to do before the next request.
    pub(crate) fn plan(&self, may_summarise: bool) -> Option<Compaction> {
        let room = self.room();
        if may_summarise && self.history() > room {
            let latest = self.latest_round.unwrap_or(self.shown.len());
            let of_latest: usize = self.shown[latest..].iter().map(|turn| turn.tokens()).sum();
            let older = self.history().saturating_sub(of_latest);
            let clearable: usize = self.seen().map(|result| result.saving).sum();
            if older.saturating_sub(clearable) > room / 2 {
                return Some(Compaction::Summarise { tokens: older });
            }
        }
        self.clearing()
    }

    /// Makes a clearing. A summary takes effect once it is a turn of the conversation.
    pub(crate) fn apply(&mut self, compaction: &Compaction) {
        let (Compaction::Clear { results, .. }, Some(reader)) = (compaction, &self.rules.reader)
        else {
            return;
        };
        let is_chosen = |it: &mut Clearable| results.binary_search(&it.in_conversation).is_ok();
        for Clearable { result, in_view, .. } in self.clearable.extract_if(.., is_chosen) {
            let note = Arc::new(result.with_content(match result.role() {
                Role::Tool => reader::note(reader, &result),
                _ => {
                    let files = reader::note_of_files(Some(reader), &result);
                    format!("{}\n{files}", self.shown[in_view].content())
                }
            }));
            self.tokens = self.tokens + note.tokens() - self.shown[in_view].tokens();
            self.shown[in_view] = note;
        }
        let settled = self.clearable.first().map_or(self.shown.len(), |first| first.in_view);
        let newly_settled = self.shown.get(self.settled[1]..settled).unwrap_or_default();
        self.settled_tokens += newly_settled.iter().map(|turn| turn.tokens()).sum::<usize>();
        self.settled = [self.settled[1], settled];
        self.carried = 0;
    }

    /// What the reader gives for `arguments`, from the conversation's `turns`.
    pub(crate) fn read(&self, call: &Action, turns: &[Arc<Turn>]) -> Result<String, String> {
        reader::read(call, turns, self.largest_result() * BYTES_PER_TOKEN)
    }

    /// What to ask a model, to get a summary of the view.
    pub(crate) fn summary_prompt(&self) -> String {
        let turns = &self.shown[self.examples..];
        summary::prompt(turns, self.room() * 3 / 4 * BYTES_PER_TOKEN, self.summary_bytes())
    }

    /// The text of a summary of `turns`. It is made with no model if none has `written` one.
    pub(crate) fn summary(
        &self,
        written: Option<&str>,
        turns: &[Arc<Turn>],
        acts: impl Fn(&Action) -> bool,
    ) -> String {
        let reader = self.rules.reader.as_deref();
        let turns = turns.get(self.examples..).unwrap_or_default();
        summary::compose(written, turns, acts, reader, self.summary_bytes())
    }

    fn summary_bytes(&self) -> usize {
        LONGEST_SUMMARY.min(self.room() / 4) * BYTES_PER_TOKEN
    }

    /// The size of what every request has to have.
    fn fixed(&self) -> usize {
        self.preamble + self.examples_tokens + self.task.as_ref().map_or(0, |task| task.tokens())
    }

    /// The size of the rest.
    fn history(&self) -> usize {
        (self.preamble + self.tokens).saturating_sub(self.fixed())
    }

    fn room(&self) -> usize {
        self.window.room(self.fixed())
    }

    /// The most tokens that a result may have and be shown whole.
    fn largest_result(&self) -> usize {
        self.rules.max_result_tokens.min(self.room() / 3)
    }

    /// The results that the model has had a turn to look at.
    fn seen(&self) -> impl Iterator<Item = &Clearable> {
        let latest = self.latest_round.unwrap_or(usize::MAX);
        self.clearable.iter().take_while(move |result| result.in_view < latest)
    }

    /// The results that have stayed for their rounds.
    fn old(&self) -> impl Iterator<Item = &Clearable> {
        self.seen().filter(|result| result.kept_until <= self.rounds)
    }

    fn clearing(&self) -> Option<Compaction> {
        let mut chosen = Vec::from_iter(self.old());
        let mut saving: usize = chosen.iter().map(|result| result.saving).sum();
        let (history, room) = (self.history(), self.room());
        if history <= room {
            // Clearing voids the cache from there on. It pays once carrying has cost as much.
            let rewritten = self.tokens.saturating_sub(saving + self.settled_tokens);
            if saving < LEAST_SAVING || self.carried + saving < REWRITE_COST * rewritten {
                return None;
            }
        } else {
            // It goes well below the limit, or every round would void the cache.
            let seen = self.seen().count();
            for (place, result) in self.clearable.iter().enumerate() {
                let is_old = place < seen && result.kept_until <= self.rounds;
                let aim = if place < seen { room / 4 * 3 } else { room };
                if !is_old && history.saturating_sub(saving) > aim {
                    saving += result.saving;
                    chosen.push(result);
                }
            }
        }
        let mut results = Vec::from_iter(chosen.iter().map(|result| result.in_conversation));
        results.sort_unstable();
        (!results.is_empty()).then_some(Compaction::Clear { results, tokens: saving })
    }

    fn take_in(&mut self, turn: &Arc<Turn>) {
        match turn.role() {
            Role::User if turn.is_summary() => self.start_again_from(turn),
            Role::User => self.take_in_user_turn(turn),
            Role::Assistant => {
                self.carried += self.old().map(|result| result.saving).sum::<usize>();
                let reader = self.rules.reader.as_ref();
                let calls_a_tool = turn.actions().iter().any(|call| Some(&call.tool) != reader);
                self.rounds += u32::from(calls_a_tool);
                self.latest_round = Some(self.shown.len());
                self.show(turn.clone());
            }
            Role::Tool => self.take_in_result(turn),
        }
        self.taken += 1;
    }

    fn take_in_result(&mut self, result: &Arc<Turn>) {
        let Some(reader) = &self.rules.reader else { return self.show(result.clone()) };
        let largest = self.largest_result();
        let is_too_big = result.content().len() > largest * BYTES_PER_TOKEN
            && result.tool_name() != Some(reader);
        let mut shown = result.clone();
        if is_too_big {
            let bytes = PREVIEW_TOKENS.min(largest / 2) * BYTES_PER_TOKEN;
            let preview = result.with_content(reader::preview(reader, result, bytes));
            shown = Arc::new(preview.with_files(result.files().to_vec()));
        }
        if shown.file_tokens() > self.room() {
            let text = format!("{}\n[Its files are too large for your context]", shown.content());
            shown = Arc::new(result.with_content(text));
        }
        let tokens = shown.content().len() / BYTES_PER_TOKEN + shown.file_tokens();
        if tokens > 2 * reader::NOTE_TOKENS {
            self.clearable.push(self.as_clearable(result, tokens));
        }
        self.show(shown);
    }

    fn take_in_user_turn(&mut self, turn: &Arc<Turn>) {
        let is_a_new_message = self.shown.last().is_some_and(|last| last.role() != Role::User);
        if is_a_new_message && !self.task_files.is_empty() {
            for earlier in std::mem::take(&mut self.task_files) {
                let kept_until = self.kept_until(earlier.saving);
                self.clearable.push(Clearable { kept_until, ..earlier });
            }
            self.clearable.sort_unstable_by_key(|it| it.in_view);
        }
        if self.rules.reader.is_some() && !turn.files().is_empty() {
            self.task_files.push(self.as_clearable(turn, turn.file_tokens()));
        }
        self.show(turn.clone());
    }

    /// For the turn that is being taken in, of which `tokens` can give way to a note.
    fn as_clearable(&self, turn: &Arc<Turn>, tokens: usize) -> Clearable {
        Clearable {
            result: turn.clone(),
            in_conversation: self.taken,
            in_view: self.shown.len(),
            saving: tokens - reader::NOTE_TOKENS,
            kept_until: self.kept_until(tokens),
        }
    }

    fn kept_until(&self, tokens: usize) -> u32 {
        let Rules { keep_rounds, keep_large_rounds, .. } = self.rules;
        self.rounds.saturating_add(if tokens > LARGE_RESULT {
            keep_large_rounds
        } else {
            keep_rounds
        })
    }

    fn show(&mut self, turn: Arc<Turn>) {
        self.tokens += turn.tokens();
        self.shown.push(turn);
    }

    /// Leaves the examples, one turn with `summary` and the task, and the latest round.
    fn start_again_from(&mut self, summary: &Turn) {
        let latest = self.latest_round.unwrap_or(self.shown.len());
        let mut opening = Parts::from(summary.content().to_owned());
        if let Some(task) = &self.task {
            opening.text.push_str("\n[The user's latest message]");
            opening.append(task.content(), task.files());
        }
        self.shown.splice(self.examples..latest, [Arc::new(Turn::user_with(opening))]);
        self.task_files
            .retain(|it| self.task.as_ref().is_some_and(|task| Arc::ptr_eq(task, &it.result)));
        self.task_files.iter_mut().for_each(|it| it.in_view = self.examples);
        let moved = |place: usize| place - latest + self.examples + 1;
        self.clearable.retain(|result| result.in_view >= latest);
        self.clearable.iter_mut().for_each(|result| result.in_view = moved(result.in_view));
        self.latest_round = self.latest_round.map(moved);
        self.tokens = self.shown.iter().map(|turn| turn.tokens()).sum();
        (self.carried, self.settled, self.settled_tokens) = (0, [0; 2], 0);
    }
}
