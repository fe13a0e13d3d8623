//! The table of workloads.

use std::fmt;

use callboard::{Api, Provider};
use clap::ValueEnum;

use crate::figure::Figure::{self, *};
use crate::shape::{Manner, Shape};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Client {
    /// Callboard, called from a Tokio runtime. Its actors have a thread of their own.
    Callboard,
    /// Callboard, called inside its actix system.
    InsideActix,
    AsyncOpenai,
    Rig,
    Rmcp,
    /// Sends ready bytes and parses nothing.
    Socket,
    Langgraph,
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// What one operation does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    Chat,
    History,
    HistoryStored,
    Stream,
    Tool,
    Agent,
    Durable,
    OpenStreams,
    LlmActor,
    Machine,
    Expressions,
    FanOut,
    Resume,
    Waiting,
    Start,
    Each,
    Serve,
    ServeAtRate,
    ServeMcp,
}

impl Job {
    /// Whether an application calls the library for it, from one thread or the other.
    pub fn is_embedded(self) -> bool {
        !matches!(self, Self::Start | Self::Each | Self::Serve | Self::ServeAtRate | Self::ServeMcp)
    }
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub job: Job,
    pub shape: Shape,
    /// Operations in flight.
    pub callers: usize,
    /// How many of the job's own things: streams, transitions, items, idle conversations, rows or runs.
    pub count: usize,
    /// Makes it ten times as large.
    pub grow: Option<fn(&mut Self)>,
    /// Each peer, with the ratio that Callboard must reach.
    pub peers: &'static [(Client, Option<f64>)],
    pub figures: &'static [Figure],
    pub provider: (Provider, Option<Api>),
    pub tls: bool,
    /// With a budget, and ten deny patterns each on input, output and tool arguments.
    pub guarded: bool,
    /// A trial takes seconds however short it is meant to be, so there are fewer.
    pub slow: bool,
}

const CHAT: Workload = Workload {
    name: "chat",
    job: Job::Chat,
    shape: Shape::SMALL,
    callers: 16,
    count: 0,
    grow: Some(|w| (w.shape.prompt, w.shape.answer) = (w.shape.prompt * 10, w.shape.answer * 10)),
    peers: &[(Client::AsyncOpenai, Some(1.0)), (Client::Rig, None)],
    figures: &[Cpu],
    provider: (Provider::OpenAi, None),
    tls: false,
    guarded: false,
    slow: false,
};

const HISTORY: Workload = Workload {
    name: "history",
    job: Job::History,
    shape: Shape { prompt: 180, answer: 180, turns: 100, tools: 30, ..Shape::SMALL },
    grow: Some(|w| (w.shape.turns, w.shape.tools) = (w.shape.turns * 10, w.shape.tools * 10)),
    peers: &[(Client::AsyncOpenai, Some(2.0)), (Client::Rig, None)],
    ..CHAT
};

const STREAM: Workload = Workload {
    name: "stream",
    job: Job::Stream,
    shape: Shape { answer: 500, ..Shape::SMALL },
    grow: Some(|w| w.shape.answer *= 10),
    peers: &[(Client::AsyncOpenai, Some(2.5)), (Client::Rig, None)],
    ..CHAT
};

const MCP: Workload = Workload {
    name: "mcp",
    job: Job::Tool,
    grow: Some(|w| w.shape.result *= 10),
    peers: &[(Client::Rmcp, Some(1.8))],
    ..CHAT
};

const AGENT: Workload = Workload {
    name: "agent",
    job: Job::Agent,
    shape: Shape { tools: 30, rounds: 10, result: 740, ..Shape::SMALL },
    grow: Some(|w| w.shape.rounds *= 10),
    peers: &[(Client::AsyncOpenai, Some(2.0)), (Client::Rig, None)],
    ..CHAT
};

const OPEN_STREAMS: Workload = Workload {
    name: "open-streams",
    job: Job::OpenStreams,
    shape: Shape { manner: Manner::Stalls, ..Shape::SMALL },
    count: 5000,
    peers: &[(Client::AsyncOpenai, Some(1.0))],
    figures: &[MemoryPerStream],
    slow: true,
    ..CHAT
};

const SERVER: Workload = Workload {
    name: "server",
    job: Job::Serve,
    callers: 64,
    peers: &[],
    figures: &[Rate, P50, P99, PeakMemory],
    slow: true,
    ..CHAT
};

const COUNTED: Workload = Workload { grow: Some(|w| w.count *= 10), peers: &[], ..CHAT };

impl Workload {
    const fn alone(self, name: &'static str) -> Self {
        Self { name, peers: &[], ..self }
    }

    const fn on(self, name: &'static str, provider: Provider, api: Option<Api>) -> Self {
        Self { provider: (provider, api), ..self.alone(name) }
    }

    const fn over_tls(self, name: &'static str) -> Self {
        Self { tls: true, ..self.alone(name) }
    }

    const fn guarded(self, name: &'static str) -> Self {
        Self { guarded: true, ..self.alone(name) }
    }

    pub fn named(name: &str) -> Result<Self, String> {
        let names = || Vec::from_iter(ALL.iter().map(|workload| workload.name)).join(", ");
        let found = ALL.iter().find(|workload| workload.name == name);
        found.copied().ok_or_else(|| format!("the workloads are {}", names()))
    }
}

pub const ALL: &[Workload] = &[
    CHAT,
    Workload {
        name: "chat-uneven",
        shape: Shape { manner: Manner::Uneven, ..CHAT.shape },
        grow: None,
        peers: &[(Client::AsyncOpenai, None)],
        ..CHAT
    },
    HISTORY,
    Workload {
        name: "history-stored",
        job: Job::HistoryStored,
        peers: &[(Client::Langgraph, Some(50.0))],
        slow: true,
        ..HISTORY
    },
    STREAM,
    Workload {
        name: "stream-paced",
        shape: Shape { pace: 2, ..STREAM.shape },
        peers: &[(Client::AsyncOpenai, Some(1.0)), (Client::Rig, None), (Client::Socket, None)],
        slow: true,
        ..STREAM
    },
    MCP,
    Workload { name: "mcp-sse", shape: Shape { manner: Manner::Events, ..MCP.shape }, ..MCP },
    AGENT,
    Workload {
        name: "agent-uneven",
        shape: Shape { manner: Manner::Uneven, ..AGENT.shape },
        grow: None,
        peers: &[(Client::AsyncOpenai, None)],
        ..AGENT
    },
    Workload {
        name: "graph",
        shape: Shape { turns: 20, ..Shape::SMALL },
        peers: &[(Client::Langgraph, Some(50.0))],
        slow: true,
        ..HISTORY
    },
    Workload {
        name: "durable",
        job: Job::Durable,
        callers: 64,
        peers: &[(Client::Langgraph, Some(40.0))],
        figures: &[Rate],
        slow: true,
        ..AGENT
    },
    Workload {
        name: "start",
        job: Job::Start,
        callers: 1,
        peers: &[(Client::Langgraph, Some(150.0))],
        figures: &[P50],
        slow: true,
        ..CHAT
    },
    OPEN_STREAMS,
    Workload {
        name: "open-streams-large",
        shape: Shape { system: 18_000, ..OPEN_STREAMS.shape },
        grow: Some(|w| w.shape.system *= 10),
        ..OPEN_STREAMS
    },
    CHAT.on("chat-anthropic", Provider::Anthropic, None),
    CHAT.on("chat-ollama", Provider::Ollama, None),
    CHAT.on("chat-responses", Provider::OpenAi, Some(Api::Responses)),
    HISTORY.on("history-anthropic", Provider::Anthropic, None),
    HISTORY.on("history-ollama", Provider::Ollama, None),
    HISTORY.on("history-responses", Provider::OpenAi, Some(Api::Responses)),
    STREAM.on("stream-anthropic", Provider::Anthropic, None),
    STREAM.on("stream-ollama", Provider::Ollama, None),
    STREAM.on("stream-responses", Provider::OpenAi, Some(Api::Responses)),
    CHAT.over_tls("chat-tls"),
    HISTORY.over_tls("history-tls"),
    STREAM.over_tls("stream-tls"),
    CHAT.guarded("chat-guarded"),
    HISTORY.guarded("history-guarded"),
    STREAM.guarded("stream-guarded"),
    MCP.guarded("mcp-guarded"),
    AGENT.guarded("agent-guarded"),
    Workload {
        shape: Shape { answer: 100, pace: 20, ..Shape::SMALL },
        callers: 1000,
        grow: None,
        figures: &[StreamsPerThread, P99],
        slow: true,
        ..STREAM.alone("stream-capacity")
    },
    Workload { job: Job::LlmActor, ..MCP.alone("llm-actor") },
    Workload { name: "machine", job: Job::Machine, count: 100, ..COUNTED },
    Workload { name: "expressions", job: Job::Expressions, count: 20, ..COUNTED },
    Workload { name: "fan-out", job: Job::FanOut, count: 100, ..COUNTED },
    Workload { name: "resume", job: Job::Resume, callers: 4, count: 100, slow: true, ..COUNTED },
    Workload {
        name: "conversations",
        job: Job::History,
        shape: Shape { turns: 20, ..Shape::SMALL },
        count: 900,
        ..COUNTED
    },
    Workload {
        shape: Shape { result: 18_000, manner: Manner::Events, ..Shape::SMALL },
        ..MCP.alone("mcp-large")
    },
    Workload {
        name: "each",
        job: Job::Each,
        count: 10_000,
        figures: &[Rate, Cpu, PeakMemory],
        slow: true,
        ..COUNTED
    },
    SERVER,
    Workload { name: "server-1000", job: Job::ServeAtRate, count: 1000, ..SERVER },
    Workload { name: "server-mcp", job: Job::ServeMcp, ..SERVER },
    Workload {
        name: "waiting",
        job: Job::Waiting,
        callers: 64,
        count: 100_000,
        figures: &[MemoryAboveIdle, Rate],
        slow: true,
        ..COUNTED
    },
];
