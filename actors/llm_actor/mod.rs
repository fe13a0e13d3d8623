//! [`LlmActor`]: prompts for a model that sits behind an MCP server.

mod connection;
mod handlers;
mod messages;
mod progress;

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::dev::channel::channel;
use actix::{Actor, Addr, AsyncContext, Context, Handler, Running};
use tokio::sync::Semaphore;

use self::connection::LlmConnection;
pub(crate) use self::connection::{Query, reply_text};
pub use self::messages::{
    Action, ActionResult, GetStatus, ListTools, Prompt, SetOutputListener, SetToken, SetTool,
    SetUrl,
};
pub(crate) use self::messages::{Inspect, Inspection, MachineAction};
use super::effects::{Config, Connections, Shutdown, WorkflowNames, messages};
use super::host::ActorThread;
use crate::failure::Failure;

const DEFAULT_CONCURRENCY: usize = 16;

type OutputListener = Arc<dyn Fn(&str) + Send + Sync>;

/// An actix actor that sends prompts to an MCP server, and holds the session with it.
///
/// Every message gives an [`ActionResult`]. Messages take effect in the order sent, and a call
/// goes to the URL that was set before it. Dropping the future of `send` cancels the call.
///
/// With [`Runtime::spawn`](crate::Runtime::spawn) it has the runtime's secrets, guards, `reset` and shutdown. Inside an
/// actix system, `Actor::start` works too, with the default settings.
///
/// ```no_run
/// use callboard::{Action, LlmActor, Prompt, Runtime};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let runtime = Runtime::builder().start()?;
/// let llm = runtime.spawn(LlmActor::new().on_output(|text| print!("{text}")))?;
/// llm.send(Action::new("setUrl", "http://127.0.0.1:8090")).await?;
/// let answer = llm.send(Prompt::new("Hello")).await?;
/// assert!(answer.success, "{}", answer.result);
/// # Ok(()) }
/// ```
pub struct LlmActor {
    setup: Setup,
    home: Option<Home>,
    draining: Draining,
}

/// The part of the actor that can be sent to the thread on which it will live.
struct Setup {
    connection: LlmConnection,
    listener: Option<OutputListener>,
    permits: Arc<Semaphore>,
}

/// What the actor needs from its surroundings.
#[derive(Clone)]
struct Home {
    thread: ActorThread,
    /// The workflow whose egress rules hold for it.
    names: Arc<WorkflowNames>,
    /// Keeps a runtime going for as long as the actor or one of its calls does.
    _runtime: Option<Arc<dyn Send + Sync>>,
}

/// Actix drops what is still queued when the last address goes. So the actor sends itself a
/// [`Drained`], and stops only once that has come through behind everything else.
#[derive(Clone, Copy, PartialEq)]
enum Draining {
    NotStarted,
    InProgress,
    Finished,
}

struct Drained;

messages!(Drained => ());

impl LlmActor {
    /// An actor for `http://localhost:8090/mcp`. It connects on first use.
    pub fn new() -> Self {
        let permits = Arc::new(Semaphore::new(DEFAULT_CONCURRENCY));
        let setup = Setup { connection: LlmConnection::default(), listener: None, permits };
        Self { setup, home: None, draining: Draining::NotStarted }
    }

    /// Hears each prompt's progress messages as they come, then what they have not already said
    /// of its reply. It runs on the actor's thread, and must not block.
    /// [`SetOutputListener`] does the same for an actor that is running.
    pub fn on_output(mut self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.setup.listener = Some(Arc::new(listener));
        self
    }

    /// The tool that takes prompts, and its argument. `sendPrompt` and `prompt` by default.
    pub fn tool(mut self, name: &str, argument: &str) -> Self {
        self.setup.connection.use_tool(name, argument);
        self
    }

    /// The limit on one call. Five minutes by default.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.setup.connection.timeout = limit;
        self
    }

    /// How many calls may be under way at once, at least one. The rest wait in order. 16 by default.
    pub fn concurrency(mut self, calls: usize) -> Self {
        self.setup.permits = Arc::new(Semaphore::new(calls.clamp(1, Semaphore::MAX_PERMITS)));
        self
    }

    /// The actor as a function that builds it on its thread.
    pub(crate) fn for_thread(
        self,
        names: Arc<WorkflowNames>,
        runtime: Option<Arc<dyn Send + Sync>>,
    ) -> impl FnOnce(ActorThread) -> Self + Send {
        let setup = self.setup;
        |thread| {
            let home = Home { thread, names, _runtime: runtime };
            Self { setup, home: Some(home), draining: Draining::NotStarted }
        }
    }

    /// An actor that was not spawned on a runtime gets connections of its own, with default settings.
    fn home(&mut self) -> Result<Home, Failure> {
        if let Some(home) = &self.home {
            return Ok(home.clone());
        }
        let config = Config::new(Arc::default(), Default::default()).map_err(Failure::new)?;
        let connections = Rc::new(Connections::new(Arc::new(config), None));
        let thread = ActorThread { connections, shutdown: Shutdown::default() };
        Ok(self.home.insert(Home { thread, names: Arc::default(), _runtime: None }).clone())
    }
}

impl Default for LlmActor {
    fn default() -> Self {
        Self::new()
    }
}

impl Actor for LlmActor {
    type Context = Context<Self>;

    /// With no capacity, since a full actix mailbox lets later messages overtake earlier ones.
    fn start(self) -> Addr<Self> {
        let (sender, mailbox) = channel(0);
        Context::with_receiver(mailbox).run(self);
        Addr::new(sender)
    }

    fn stopping(&mut self, cx: &mut Context<Self>) -> Running {
        if self.draining == Draining::NotStarted {
            self.draining = Draining::InProgress;
            cx.address().do_send(Drained);
        }
        if self.draining == Draining::Finished { Running::Stop } else { Running::Continue }
    }
}

impl Handler<Drained> for LlmActor {
    type Result = ();

    fn handle(&mut self, _: Drained, _: &mut Context<Self>) {
        self.draining = Draining::Finished;
    }
}

impl fmt::Debug for LlmActor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LlmActor").finish_non_exhaustive()
    }
}
