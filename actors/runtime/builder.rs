//! Setting a runtime up.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::num::NonZeroUsize;
use std::sync::{Arc, mpsc};

use actix_rt::{Arbiter, ArbiterHandle, System};
use tokio_util::sync::CancellationToken;

use super::shutdown::MainTask;
use super::{Owner, Runtime};
use crate::actors::effects::{
    ChatModel, Config, CustomModel, Function, Functions, Observer, OpenQuestions, Outbox, Services,
    SharedLedger, Shutdown, Supervisor, TraceQueue,
};
use crate::actors::error::Error;
use crate::actors::host::{Node, Options, Workers};
use crate::actors::machine::Actions;
use crate::actors::run::{Engine, EngineOptions};
use crate::actors::script::{Script, Scripts};
use crate::actors::workflow::{Catalog, Loader};
use crate::client::collector::Collector;
use crate::client::oauth::{KEY_NAME, Logins};
use crate::secret::{Secret, Secrets};
use crate::settings::Settings;
use crate::store::Store;

const DEFAULT_GROUP: &str = "app";
const MOST_THREADS: usize = 256;
const STACK_BYTES: usize = 8 << 20;

/// Sets up a [`Runtime`]. Nothing is required.
#[derive(Default)]
pub struct RuntimeBuilder {
    settings: Settings,
    secrets: Secrets,
    loader: Loader,
    functions: HashMap<String, Function>,
    models: HashMap<String, CustomModel>,
    /// What there may be only one of, as in "functions named 'refund'".
    named: Vec<String>,
    script: Option<Script>,
    store: Option<Store>,
    login_store: Option<Store>,
    group: Option<String>,
    resumes_only_on_request: bool,
    leaves_pruning: bool,
    waits_for_store: bool,
    own_thread: bool,
    threads: Option<NonZeroUsize>,
    observer: Option<Arc<dyn Observer>>,
    collector: Option<Collector>,
    /// Set for a sandbox: the runtime whose settings, secrets, functions and logins it has.
    parent: Option<Arc<Services>>,
}

impl RuntimeBuilder {
    /// A runtime for one replay or test. It has a store of its own, and no notices, traces or observer.
    pub(super) fn sandbox(parent: Arc<Services>, loader: Loader, script: Script) -> Self {
        let settings = Settings::clone(&parent.config.settings);
        let functions = parent.functions.by_name.clone();
        let models = parent.models.clone();
        Self { settings, loader, functions, models, parent: Some(parent), ..Self::default() }
            .script(script)
            .store(Store::memory())
            .resume_unfinished(false)
            .prune(false)
    }

    /// Guards, limits and routes.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.settings = settings;
        self
    }

    /// The value of `decrypted:<name>`.
    pub fn secret(self, name: impl Into<String>, value: impl Into<Secret>) -> Self {
        let name = name.into();
        let value = value.into();
        self.secrets(move |asked| (asked == name).then(|| value.clone()))
    }

    /// Looks up `decrypted:<name>` ahead of `CALLBOARD_SECRET_<NAME>`. It is asked for each call,
    /// so that keys can rotate, and must not block.
    pub fn secrets(
        mut self,
        resolver: impl Fn(&str) -> Option<Secret> + Send + Sync + 'static,
    ) -> Self {
        self.secrets.add_resolver(Box::new(resolver));
        self
    }

    /// Adds a node type for [`Runtime::loader`] and for resumed runs. See [`Loader::node_type`].
    pub fn node_type<N: Node>(
        mut self,
        name: &str,
        construct: impl Fn(&mut Options<'_>) -> Option<N> + Send + Sync + 'static,
    ) -> Self {
        self.named.push(format!("node types named '{}'", name.to_uppercase()));
        self.loader = self.loader.node_type(name, construct);
        self
    }

    /// Adds an actor for the state machines of [`Runtime::loader`], and for resumed runs.
    pub fn actor(mut self, name: impl Into<String>, actions: Actions) -> Self {
        let name = name.into();
        self.named.push(format!("actors named '{name}'"));
        self.loader = self.loader.actor(name, actions);
        self
    }

    /// Adds a [`Function`] or a [`Tool`](crate::Tool), which agents can list under `functions`.
    pub fn function(mut self, function: impl Into<Function>) -> Self {
        let function = function.into();
        self.named.push(format!("functions named '{}'", function.name()));
        self.functions.insert(function.name().into(), function);
        self
    }

    /// Adds a model that nodes can name, with the provider [`Custom`](crate::Provider::Custom).
    pub fn model(mut self, name: impl Into<String>, model: impl ChatModel) -> Self {
        let name = name.into();
        self.named.push(format!("models named '{name}'"));
        self.models.insert(name, CustomModel::new(model));
        self
    }

    /// Answers model calls, and perhaps tool calls and questions, from `script`.
    pub fn script(mut self, script: Script) -> Self {
        self.script = Some(script);
        self
    }

    /// Records every run, so that it can be listed, can wait outside memory, and can be resumed.
    pub fn store(mut self, store: Store) -> Self {
        self.store = Some(store);
        self
    }

    /// Keeps [logins](Runtime::login) here, and not in the store of the runs.
    pub fn login_store(mut self, store: Store) -> Self {
        self.login_store = Some(store);
        self
    }

    /// Names the processes that share their unfinished runs. The default is `app`.
    pub fn group(mut self, name: impl Into<String>) -> Self {
        self.group = Some(name.into());
        self
    }

    /// Whether to pick up the group's interrupted and overdue runs unasked. On by default.
    pub fn resume_unfinished(mut self, resume: bool) -> Self {
        self.resumes_only_on_request = !resume;
        self
    }

    /// Whether to erase the runs and conversations that are past their time. On by default; turn it off
    /// in a program that only looks at a store.
    pub fn prune(mut self, prune: bool) -> Self {
        self.leaves_pruning = !prune;
        self
    }

    /// Has the handles on a run pause while the store fails, and go on with the run once it is back.
    /// Otherwise they end at once, with a report that is `RUNNING` and gives the store's error.
    pub fn wait_for_store(mut self) -> Self {
        self.waits_for_store = true;
        self
    }

    /// Tells `observer` of every call and of every run's end.
    pub fn observer(mut self, observer: Arc<dyn Observer>) -> Self {
        self.named.push("observers".into());
        self.observer = Some(observer);
        self
    }

    /// Runs the actors on a thread of their own even inside an actix system.
    pub fn own_thread(mut self) -> Self {
        self.own_thread = true;
        self
    }

    /// Spreads the nodes' work over this many threads, in place of one; zero counts as one.
    /// `concurrency`, budgets and rate limits still hold over all of them.
    ///
    /// A run keeps to one thread, and each thread has its own session with an HTTP MCP server. A
    /// node with a stdio server stays on the first, so that there is one such process.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = NonZeroUsize::new(threads);
        self
    }

    /// Exports a trace of each run that ends here. Traces are made from journals, so a runtime without a
    /// store then keeps its runs as [`Store::memory`] does.
    pub fn traces(mut self, collector: Collector) -> Self {
        self.collector = Some(collector);
        self
    }

    /// Starts the actors.
    ///
    /// # Errors
    ///
    /// [`Error::Start`] if two functions or the like have one name, a list of hosts in the settings is
    /// invalid, a receiver of notices cannot be used or a thread cannot be started, and
    /// [`Error::Store`] if the store under `session-memory.dir` cannot be opened.
    pub fn start(self) -> Result<Runtime, Error> {
        let mut seen = HashSet::new();
        if let Some(twins) = self.named.iter().find(|name| !seen.insert(*name)) {
            return Err(Error::Start(format!("the runtime was given two {twins}")));
        }
        let mut loader = self.loader.settings(self.settings);
        let config = match &self.parent {
            Some(parent) => parent.config.clone(),
            None => Config::new(loader.shared_settings(), self.secrets)
                .map_err(|error| Error::Start(error.to_string()))?
                .into(),
        };
        let is_sandbox = self.parent.is_some();
        let is_left_running = !self.resumes_only_on_request;
        if is_left_running {
            config.check_receivers().map_err(Error::Start)?;
        }
        let store =
            self.store.map(Ok).or_else(|| store_in_settings(&config.settings)).transpose()?;
        let traces = self.collector.as_ref().map(|collector| TraceQueue::new(collector.id()));
        let has_store = store.is_some();
        let stores_runs = has_store || traces.is_some();
        let store = store.unwrap_or_else(Store::memory);
        if let Some(folder) = store.backend().folder() {
            loader = loader.state_folder(folder);
        }

        let tokio = tokio::runtime::Handle::try_current().ok();
        // A thread remembers its arbiter after the system has ended, so check that it takes work.
        let joined = Arbiter::try_current()
            .filter(|arbiter| !self.own_thread && tokio.is_some() && arbiter.spawn(async {}));
        let owns_thread = joined.is_none();
        let threads = self.threads.map_or(1, |threads| threads.get().min(MOST_THREADS));
        let mut others = start_threads(threads - usize::from(!owns_thread))?;
        let main = joined.or_else(|| others.pop()).ok_or(Error::ShutDown)?;

        let outbox = Arc::new(Outbox::new(config.clone(), store.clone(), is_sandbox));
        if is_left_running {
            outbox.start_sending();
        }
        let login_key = {
            let config = config.clone();
            move || config.secrets.get(KEY_NAME).ok()
        };
        let logins = Logins::new(self.login_store.unwrap_or_else(|| store.clone()), login_key);
        let retention = config.settings.store.retention;
        let mut models = self.models;
        models.values_mut().for_each(|model| model.tokio.clone_from(&tokio));
        let services = Arc::new(Services {
            models,
            shared_ledger: SharedLedger::start(store.clone(), outbox.clone(), retention, &main),
            logins: self.parent.map_or_else(|| Arc::new(logins), |parent| parent.logins.clone()),
            config,
            outbox,
            supervisor: Supervisor::start_on(&main),
            questions: OpenQuestions::start(store.clone(), &main),
            store,
            functions: Functions { by_name: self.functions, tokio },
            observer: self.observer,
            traces,
            rate_limiters: Default::default(),
            paces: Default::default(),
            warm_prefixes: Default::default(),
            shutdown: Shutdown::default(),
            is_sandbox,
        });
        let workers = Arc::new(Workers::start(services, &main, &others));
        let catalog = Arc::new(Catalog::new(loader, workers.clone()));
        let options = EngineOptions {
            stores_runs,
            waits_for_store: self.waits_for_store,
            resumes_unfinished: !self.resumes_only_on_request,
            prunes: !self.leaves_pruning,
            group: self.group.unwrap_or_else(|| DEFAULT_GROUP.into()),
            scripts: self.script.map(Scripts::new),
        };
        let engine = Arc::new(Engine::new(workers, catalog.clone(), main.clone(), options));

        let task = MainTask {
            engine: engine.clone(),
            catalog: catalog.clone(),
            shutdown_done: CancellationToken::new(),
            last_handle_dropped: CancellationToken::new(),
            owns_thread,
            collector: self.collector,
        };
        let owner = Owner {
            engine,
            catalog,
            has_store,
            timer: Arc::default(),
            shutdown_done: task.shutdown_done.clone(),
            last_handle_dropped: task.last_handle_dropped.clone(),
        };
        main.spawn_fn(|| _ = actix_rt::spawn(task.run()));
        Ok(Runtime(Arc::new(owner)))
    }
}

/// `session-memory.dir` asks for state on disk.
fn store_in_settings(settings: &Settings) -> Option<Result<Store, Error>> {
    let file = settings.memory.dir.as_ref()?.join(Store::FILE_NAME);
    #[cfg(feature = "sqlite")]
    return Some(Store::sqlite(file).map_err(Error::from));
    #[cfg(not(feature = "sqlite"))]
    Some(Err(Error::Start(format!(
        "{}: session-memory.dir needs the feature 'sqlite'",
        file.display()
    ))))
}

/// Starts all of them, or none.
fn start_threads(count: usize) -> Result<Vec<ArbiterHandle>, Error> {
    let mut started = Vec::new();
    let all = (0..count).try_for_each(|_| start_thread().map(|thread| started.push(thread)));
    if all.is_err() {
        started.iter().for_each(|thread| _ = thread.spawn_fn(|| System::current().stop()));
    }
    all.map(|()| started)
}

fn start_thread() -> Result<ArbiterHandle, Error> {
    let (started, arbiter) = mpsc::channel();
    let thread = std::thread::Builder::new().name("callboard".into()).stack_size(STACK_BYTES);
    let spawned = thread.spawn(move || {
        let system = System::new();
        let _ = started.send(Arbiter::current());
        system.run()
    });
    let cannot =
        |cause: &dyn fmt::Display| Error::Start(format!("cannot start the actor thread: {cause}"));
    spawned.map_err(|error| cannot(&error))?;
    arbiter.recv().map_err(|error| cannot(&error))
}

impl fmt::Debug for RuntimeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuntimeBuilder").finish_non_exhaustive()
    }
}
