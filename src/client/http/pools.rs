//! One awc client for each origin in use, dropped with its sockets once it falls idle.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::{Rc, Weak};
use std::time::Duration;

use actix_tls::connect::{ConnectError, ConnectInfo, Connection};
use awc::http::Uri;
use awc::{Client, Connector};

use super::connect::{Network, Route};
use super::head::RequestHead;
use super::{HttpError, Request, Target};

/// For resolving, connecting, the proxy and TLS together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Long enough to span an agent's pauses, and shorter than most NAT gateways' idle timeout.
pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(90);
/// Bounds how long a change in DNS goes unnoticed. A running call is never cut.
const LIFETIME: Duration = Duration::from_secs(30 * 60);
const HEADS_KEPT: usize = 16;

pub(super) struct Pools {
    network: Network,
    by_origin: RefCell<BTreeMap<String, Pool>>,
}

struct Pool {
    route: Rc<Route>,
    client: Client,
    /// The request heads used most recently, newest first.
    heads: Vec<Rc<RequestHead>>,
    used_since_sweep: bool,
}

impl Pools {
    pub(super) fn new(network: Network) -> Self {
        Self { network, by_origin: RefCell::default() }
    }

    /// Closes the idle connections, and the others as their calls end.
    pub(super) fn close_idle(&self) {
        self.by_origin.borrow_mut().values_mut().for_each(Pool::renew);
    }

    /// The head for sending `request` to `target` over the connections of its origin.
    pub(super) fn head(
        self: &Rc<Self>,
        request: &Request<'_>,
        target: &Target,
    ) -> Result<Rc<RequestHead>, HttpError> {
        let mut by_origin = self.by_origin.borrow_mut();
        if let Some(pool) = by_origin.get_mut(target.origin()) {
            return pool.head(request, target);
        }
        let route = Rc::new(self.network.route(target)?);
        if by_origin.is_empty() {
            actix_rt::spawn(sweep_until_empty(Rc::downgrade(self)));
        }
        let pool = Pool {
            client: client_for(route.clone()),
            route,
            heads: Vec::new(),
            used_since_sweep: true,
        };
        by_origin.entry(target.origin().into()).or_insert(pool).head(request, target)
    }
}

impl Pool {
    fn renew(&mut self) {
        self.heads.clear();
        self.client = client_for(self.route.clone());
    }

    fn head(
        &mut self,
        request: &Request<'_>,
        target: &Target,
    ) -> Result<Rc<RequestHead>, HttpError> {
        self.used_since_sweep = true;
        let head = match self.heads.iter().position(|head| head.matches(request, target)) {
            Some(place) => self.heads.remove(place),
            None => Rc::new(RequestHead::new(&self.client, request, target)?),
        };
        self.heads.truncate(HEADS_KEPT - 1);
        self.heads.insert(0, head.clone());
        Ok(head)
    }
}

/// Drops the pools that have not been used for a while. awc itself closes an idle socket only on
/// the next call to its host, which may never come.
async fn sweep_until_empty(pools: Weak<Pools>) {
    loop {
        tokio::time::sleep(KEEP_ALIVE).await;
        let Some(pools) = pools.upgrade() else { return };
        let mut by_origin = pools.by_origin.borrow_mut();
        by_origin.retain(|_, pool| std::mem::take(&mut pool.used_since_sweep));
        if by_origin.is_empty() {
            return;
        }
    }
}

fn client_for(route: Rc<Route>) -> Client {
    let open = actix_service::fn_service(move |info: ConnectInfo<Uri>| {
        let route = route.clone();
        // Boxed, or awc would allocate room for a TLS handshake on every call.
        Box::pin(async move {
            match route.open().await {
                Ok(socket) => Ok(Connection::new(info.request().clone(), socket)),
                Err(error) => Err(ConnectError::Io(io::Error::other(error))),
            }
        })
    });
    let connector = Connector::new()
        .connector(open)
        .timeout(CONNECT_TIMEOUT)
        // No limit: the nodes' mailboxes already bound the calls in flight.
        .limit(0)
        .conn_keep_alive(KEEP_ALIVE)
        .conn_lifetime(LIFETIME);
    Client::builder()
        .connector(connector)
        .disable_timeout()
        .disable_redirects()
        .no_default_headers()
        .finish()
}
