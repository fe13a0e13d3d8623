//! [`LlmActor`]: prompts for a model that sits behind an MCP server.

mod arguments;
mod handlers;
mod line;
mod messages;
mod relay;

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::dev::channel::{AddressReceiver, channel};
use actix::{Actor, Addr, AsyncContext, Context, Handler, Running};
use tokio::sync::Semaphore;

pub(crate) use self::line::{Line, Query, reply_text};
pub use self::messages::{
    Action, ActionResult, GetStatus, ListTools, Prompt, SetToken, SetTool, SetUrl,
};
use super::error::Error;
use super::runtime::{Runtime, Services, Spawn};
use super::supervisor::messages;

const DEFAULT_CONCURRENCY: usize = 16;

type Listener = dyn Fn(&str) + Send + Sync;

/// An actix actor that sends prompts to an MCP server, and holds the session with it.
///
/// Every message gives an [`ActionResult`]. Messages take effect in the order sent, and a call
/// goes to the URL that was set before it. Dropping the future of `send` cancels the call.
///
/// With [`Runtime::spawn`] it has the runtime's secrets, guards, `reset` and shutdown. Inside an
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
    last_words: LastWords,
}

/// The part of the actor that can move to the actor thread.
struct Setup {
    line: Line,
    listener: Option<Arc<Listener>>,
    permits: Arc<Semaphore>,
}

#[derive(Clone)]
struct Home {
    /// Keeps the runtime going for as long as the actor or one of its calls does.
    runtime: Runtime,
    services: Rc<Services>,
}

/// Actix drops what is still queued when the last address goes. So the actor sends itself a
/// [`Drained`], and stops only once that has come through behind everything else.
#[derive(Clone, Copy, PartialEq)]
enum LastWords {
    NotAsked,
    Awaited,
    Heard,
}

struct Drained;

/// An actor on its way to the supervisor, whose mailbox may already be in use.
pub(crate) struct StartLlm {
    setup: Setup,
    runtime: Runtime,
    mailbox: AddressReceiver<LlmActor>,
}

messages!(Drained => (), StartLlm => ());

impl LlmActor {
    /// An actor for `http://localhost:8090/mcp`. It connects on first use.
    pub fn new() -> Self {
        let permits = Arc::new(Semaphore::new(DEFAULT_CONCURRENCY));
        let setup = Setup { line: Line::default(), listener: None, permits };
        Self { setup, home: None, last_words: LastWords::NotAsked }
    }

    /// Hears each prompt's progress messages as they come, then what they have not already said
    /// of its reply. It runs on the actor's thread, and must not block.
    pub fn on_output(mut self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.setup.listener = Some(Arc::new(listener));
        self
    }

    /// The tool that takes prompts, and its argument. `sendPrompt` and `prompt` by default.
    pub fn tool(mut self, name: &str, argument: &str) -> Self {
        self.setup.line.use_tool(name, argument);
        self
    }

    /// The limit on one call. Five minutes by default.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.setup.line.timeout = limit;
        self
    }

    /// How many calls may be under way at once, at least one. The rest wait in order. 16 by default.
    pub fn concurrency(mut self, calls: usize) -> Self {
        self.setup.permits = Arc::new(Semaphore::new(calls.clamp(1, Semaphore::MAX_PERMITS)));
        self
    }

    /// An actor that was not spawned on a runtime gets one of its own.
    fn home(&mut self) -> Result<Home, Error> {
        if let Some(home) = &self.home {
            return Ok(home.clone());
        }
        let runtime = Runtime::builder().start()?;
        let services = Rc::new(Services::new(runtime.shared().clone()));
        Ok(self.home.insert(Home { runtime, services }).clone())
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
        if self.last_words == LastWords::NotAsked {
            self.last_words = LastWords::Awaited;
            cx.address().do_send(Drained);
        }
        if self.last_words == LastWords::Heard { Running::Stop } else { Running::Continue }
    }
}

impl Handler<Drained> for LlmActor {
    type Result = ();

    fn handle(&mut self, _: Drained, _: &mut Context<Self>) {
        self.last_words = LastWords::Heard;
    }
}

impl Spawn for LlmActor {
    type Handle = Addr<Self>;

    fn spawn_on(self, runtime: &Runtime) -> Result<Addr<Self>, Error> {
        let (sender, mailbox) = channel(0);
        let start = StartLlm { setup: self.setup, runtime: runtime.clone(), mailbox };
        runtime.open()?.supervisor.do_send(start);
        Ok(Addr::new(sender))
    }
}

impl StartLlm {
    pub(crate) fn run(self, services: Rc<Services>) -> Addr<LlmActor> {
        let home = Some(Home { runtime: self.runtime, services });
        let actor = LlmActor { setup: self.setup, home, last_words: LastWords::NotAsked };
        Context::with_receiver(self.mailbox).run(actor)
    }
}

impl fmt::Debug for LlmActor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LlmActor").finish_non_exhaustive()
    }
}
