//! The size of an exchange. It travels in the URL, so that one mock serves every workload.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// Words in the system prompt. With none there is no system turn.
    pub system: usize,
    /// Words in each user turn.
    pub prompt: usize,
    /// Words in the model's answer. A stream has a chunk for each.
    pub answer: usize,
    /// Remembered turns ahead of the prompt.
    pub turns: usize,
    pub tools: usize,
    /// Tool calls that the model makes, one a round, before it answers.
    pub rounds: usize,
    /// Words in a tool's result.
    pub result: usize,
    /// Milliseconds between chunks. With 0 they come in one burst.
    pub pace: usize,
    pub manner: Manner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Manner {
    Plain,
    /// MCP replies come as server-sent events.
    Events,
    /// A stream stays open after its first word.
    Stalls,
    /// The model answers with status 500.
    Fails,
    /// Each reply comes after a random pause, so that callers do not move in step.
    Uneven,
}

impl Shape {
    pub const SMALL: Self = Self {
        system: 8,
        prompt: 12,
        answer: 20,
        turns: 0,
        tools: 0,
        rounds: 0,
        result: 12,
        pace: 0,
        manner: Manner::Plain,
    };

    /// The shape as one short segment of a path.
    pub fn to_segment(self) -> String {
        let Self { system, prompt, answer, turns, tools, rounds, result, pace, manner } = self;
        let manner = manner as usize;
        format!("{system}-{prompt}-{answer}-{turns}-{tools}-{rounds}-{result}-{pace}-{manner}")
    }

    pub fn from_segment(segment: &str) -> Option<Self> {
        let numbers: Vec<_> = segment.split('-').map(|n| n.parse().ok()).collect::<Option<_>>()?;
        let [system, prompt, answer, turns, tools, rounds, result, pace, manner] =
            numbers.try_into().ok()?;
        let manners =
            [Manner::Plain, Manner::Events, Manner::Stalls, Manner::Fails, Manner::Uneven];
        let manner = *manners.get(manner)?;
        Some(Self { system, prompt, answer, turns, tools, rounds, result, pace, manner })
    }
}
