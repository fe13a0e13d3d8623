//! `callboard serve`: workflows over HTTP and MCP, and a page on which people answer them.

mod admission;
mod api;
mod auth;
mod buffers;
mod etag;
mod events;
mod mcp;
mod metrics;
mod openai;
mod openapi;
mod operator_key;
mod page;
mod refusal;
mod request;
mod route;
mod routes;
mod server;
mod workflows;

use std::collections::BTreeSet;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;

use actix_web::dev::ServerHandle;
use actix_web::{App, HttpServer};
use callboard::cli_support::{KeyRole, ServerSettings};
use callboard::{ConversationFilter, Error, Risk, Runtime, Store, Timestamp, json};
use tokio::net::TcpSocket;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

use self::admission::Admission;
use self::auth::{Authorizer, Principal};
use self::buffers::Buffers;
use self::events::EventHub;
use self::metrics::Metrics;
use self::server::Server;
use crate::conversation::{FIRST_OPERATOR, OPERATORS, operator_names};
use crate::exit::{CliError, CommandResult, Exit};
use crate::setup::Setup;
use crate::{console, format, signal};

/// A server automatically resumes only the runs of this group, and so never one from the command
/// line.
const GROUP: &str = "serve";
const BACKLOG: u32 = 4096;
/// How many requests may be reading from the store at once. Each can load a whole run.
const READS_AT_ONCE: usize = 4;
/// How long the last replies get to reach their clients, once the runtime has shut down.
const LAST_REPLIES_SECONDS: u64 = 2;

#[derive(clap::Args)]
pub struct Args {
    /// Workflow files, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Where to listen. Port 0 takes any free one; beyond loopback, server.keys is required
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8090", value_parser = address)]
    listen: SocketAddr,
    /// The workflow behind the MCP tool sendPrompt, when several are served
    #[arg(long, value_name = "ID")]
    prompt_workflow: Option<String>,
}

/// Why the server does not start.
#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("refusing to listen on {0}, beyond loopback, while server.keys is empty")]
    OpenWithoutKeys(SocketAddr),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("{file}: {0}; CALLBOARD_OPERATOR_KEY can stand in for it", file = operator_key::FILE)]
    OperatorKey(io::Error),
    #[error("the key of '{0}' must be printable ASCII with no spaces, and not empty")]
    UnusableKey(String),
    #[error("'{0}' and '{1}' have the same key")]
    SharedKey(String, String),
    #[error("'{0}' names both a caller's key and an operator's; rename one")]
    SharedName(String),
    #[error("{0}: {1}")]
    Folder(PathBuf, io::Error),
    #[error("{0} holds no .yaml, .yml or .json workflow")]
    EmptyFolder(PathBuf),
    #[error("{1} and {2} both have a workflow '{0}'")]
    SharedId(String, PathBuf, PathBuf),
    #[error("{1}: a workflow cannot be called '{0}', since /mcp has a tool of that name")]
    ReservedId(String, PathBuf),
    #[error("--prompt-workflow names '{0}', which is not being served")]
    UnknownPromptWorkflow(String),
}

impl From<ServeError> for CliError {
    fn from(error: ServeError) -> Self {
        Self::usage(error)
    }
}

pub async fn serve(args: Args, setup: &Setup) -> CommandResult {
    let listen = args.listen;
    check_listen_address(listen, setup.settings.server())?;
    check_key_names(setup.settings.server())?;
    // Binding comes first, so that a server which cannot listen resumes nothing.
    let (listener, bound) = bind(listen).map_err(|error| ServeError::Listen(listen, error))?;
    signal::listen()?;
    let server = Arc::new(assemble(args, setup)?);
    hand_over_to_operators(&server).await?;
    start_schedules(&server)?;

    let shared = server.clone();
    let app = move || App::new().configure(|app| route::mount(routes::table(), &shared, app));
    // Runs are driven on the actors' thread, and one more thread is plenty for their requests.
    let http = HttpServer::new(app).workers(1).tcp_nodelay(true).disable_signals();
    // Otherwise a client's disconnection is not noticed until there is something to write to it.
    let http = http.h1_allow_half_closed(false);
    let http = http.shutdown_timeout(LAST_REPLIES_SECONDS).listen(listener);
    let http = http.map_err(|error| ServeError::Listen(listen, error))?.run();
    actix_rt::spawn(drain_on_signal(server, http.handle()));

    setup.announce_script();
    let url = format!("http://{bound}");
    if setup.args.json {
        console::out_json_line(&json!({ "url": url }));
        console::note(format_args!("listening on {url}"));
    } else {
        console::out_line(format_args!("listening on {url}"));
    }
    http.await.map_err(CliError::failed)?;
    Ok(Exit::Success)
}

fn address(text: &str) -> io::Result<SocketAddr> {
    let first = text.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    first.ok_or_else(|| io::Error::other("the host has no address"))
}

fn check_listen_address(listen: SocketAddr, settings: &ServerSettings) -> Result<(), ServeError> {
    if settings.keys.is_empty() && !listen.ip().to_canonical().is_loopback() {
        return Err(ServeError::OpenWithoutKeys(listen));
    }
    Ok(())
}

/// A name decides whose runs and conversations a key reaches, so it can have only one role.
fn check_key_names(settings: &ServerSettings) -> Result<(), ServeError> {
    let mut callers = settings.keys.iter().filter(|key| key.role == KeyRole::Caller);
    let shared = callers.find(|key| operator_names(settings).any(|name| name == key.name));
    shared.map_or(Ok(()), |key| Err(ServeError::SharedName(key.name.clone())))
}

fn bind(address: SocketAddr) -> io::Result<(std::net::TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this would let another program take the port over.
    socket.set_reuseaddr(cfg!(unix))?;
    // actix has no timeout for writing, and would keep a client that never reads. Accepted sockets
    // inherit this timeout from the listener.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(2 * buffers::STALL_TIME))?;
    socket.bind(address)?;
    let bound = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?.into_std()?, bound))
}

fn assemble(args: Args, setup: &Setup) -> Result<Server, CliError> {
    let workflows = workflows::load(&args.paths, setup)?;
    let prompt_workflow = workflows::for_prompts(args.prompt_workflow, &workflows)?;
    let settings = setup.settings.server().clone();
    let metrics = Metrics::new(workflows.keys());
    let mut builder = setup.builder()?.group(GROUP).wait_for_store().observer(metrics.clone());
    if !setup.has_shared_store() {
        builder = builder.store(Store::memory());
    }
    let runtime = builder.start()?;
    workflows.values().try_for_each(|workflow| runtime.prepare(workflow))?;
    Ok(Server {
        authorizer: authorizer(&settings, &runtime)?,
        mcp: mcp::Endpoint::new(prompt_workflow, settings.max_body_bytes),
        admission: Admission::new(&settings),
        buffers: Buffers::new(settings.max_buffered_bytes),
        reads: Semaphore::new(READS_AT_ONCE),
        health_check: Mutex::default(),
        hub: EventHub::new(),
        runtime,
        settings,
        workflows,
        metrics,
    })
}

fn authorizer(settings: &ServerSettings, runtime: &Runtime) -> Result<Authorizer, CliError> {
    let mut authorizer = Authorizer::new(settings.clone());
    for key in &settings.keys {
        let secret = runtime.reveal(&key.key).map_err(|error| {
            CliError::usage(format_args!("server.keys: the key of '{}': {error}", key.name))
        })?;
        authorizer.add_key(&secret, Principal::new(&key.name, key.role, key.max_risk))?;
    }
    let first = operator_key::find_or_make().map_err(ServeError::OperatorKey)?;
    authorizer.add_key(&first, Principal::new(FIRST_OPERATOR, KeyRole::Operator, Risk::High))?;
    Ok(authorizer)
}

fn start_schedules(server: &Server) -> Result<(), Error> {
    for workflow in server.workflows.values() {
        if let Some(next) = workflow.due_times(Timestamp::now()).next() {
            server.runtime.schedule(workflow)?;
            console::note(format_args!("'{}' is next due at {next}", workflow.id()));
        }
    }
    Ok(())
}

/// An upgraded store holds each conversation under the name of the key that used it, since it knows
/// no roles. Those of operators belong in the space that they share.
async fn hand_over_to_operators(server: &Server) -> Result<(), Error> {
    for name in BTreeSet::from_iter(operator_names(&server.settings)) {
        match server.runtime.hand_over(ConversationFilter::all().caller(name), OPERATORS).await {
            Ok(moved) => {
                let moved = format::count(moved as u64, "conversation");
                console::note(format_args!("handed {moved} from '{name}' to the operators"));
            }
            Err(Error::UnknownConversation) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Shuts down in order after a signal. HTTP stops last, so that waiting clients learn what became
/// of their runs.
async fn drain_on_signal(server: Arc<Server>, http: ServerHandle) {
    signal::received().await;
    let drained = server.runtime.drain();
    server.workflows.values().for_each(|workflow| server.runtime.unschedule(workflow));
    console::note("finishing the runs that are under way; a second signal stops at once");
    if timeout(server.settings.drain_time, drained).await.is_err() {
        console::note("server.drain-time is over, so the rest are left to be resumed");
    }
    server.runtime.shutdown().await;
    http.stop(true).await;
}

#[cfg(test)]
mod tests {
    use callboard::Settings;

    use super::*;

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn a_client_that_takes_no_data_has_a_timeout() {
        let (listener, bound) = bind(([127, 0, 0, 1], 0).into()).unwrap();
        listener.set_nonblocking(false).unwrap();
        let _client = std::net::TcpStream::connect(bound).unwrap();
        let (accepted, _) = listener.accept().unwrap();
        let timeout = socket2::SockRef::from(&accepted).tcp_user_timeout().unwrap();
        assert_eq!(timeout.map(|it| it.as_secs()), Some(60));
    }

    #[test]
    fn only_keys_open_the_way_beyond_loopback() {
        let keyless = Settings::default();
        let mut keyed = Settings::default();
        keyed.set("server.keys", json!([{ "name": "a", "role": "caller", "key": "k" }])).unwrap();
        let cases = [
            ("127.0.0.1:1", true),
            ("[::1]:1", true),
            ("0.0.0.0:1", false),
            ("[::]:1", false),
            ("192.0.2.1:1", false),
        ];
        for (listen, is_loopback) in cases {
            let listen = listen.parse().unwrap();
            assert_eq!(
                check_listen_address(listen, keyless.server()).is_ok(),
                is_loopback,
                "{listen}"
            );
            assert!(check_listen_address(listen, keyed.server()).is_ok());
        }
    }
}
