//! The one HTTP client: awc speaking HTTP/1.1 over sockets that this module opens and checks.
//!
//! HTTP/2 is never offered: in awc, cancelled streams can take a shared connection down with them.

mod connect;
mod error;
mod head;
mod meter;
mod pools;
mod proxy;
mod response;
mod socket;
mod target;
#[cfg(test)]
mod tests;
mod tls;

use std::rc::Rc;
use std::sync::Arc;

pub(crate) use awc::http::Method;
pub(crate) use awc::http::header::{HeaderName, HeaderValue};
use bytes::Bytes;

use self::connect::Network;
pub(crate) use self::error::HttpError;
pub(crate) use self::meter::ReplyMeter;
use self::pools::Pools;
use self::proxy::Proxies;
pub(crate) use self::response::Response;
pub(crate) use self::target::Target;
use self::tls::TrustRoots;
use super::descriptors;
use crate::memory_limit::MemoryLimit;
use crate::policy::egress::Egress;

const MAX_REDIRECTS: usize = 5;

pub(crate) struct Request<'a> {
    pub(crate) method: Method,
    pub(crate) target: &'a Target,
    /// These replace the target's headers of the same name.
    pub(crate) headers: &'a [(HeaderName, HeaderValue)],
    /// Makes the body each time that the request is sent. It is a function so that a large body
    /// need not stay in memory in case of a redirect, which is rare.
    pub(crate) body: &'a dyn Fn() -> Bytes,
    /// Whether the reply is expected to stream. The body is then sent in small slices, which costs
    /// a little CPU but keeps awc from holding a copy of it for as long as the stream lasts.
    pub(crate) long_lived: bool,
}

/// One thread's client. Clones share its connections.
#[derive(Clone)]
pub(crate) struct Http {
    pools: Rc<Pools>,
    memory: Arc<MemoryLimit>,
}

impl Http {
    /// A client that trusts the system's roots and uses the proxies that the environment names.
    pub(crate) fn new(egress: Egress) -> Self {
        let proxies = Proxies::read(|variable| std::env::var(variable).ok());
        Self::on(Network { egress, proxies, trust: TrustRoots::System })
    }

    fn on(network: Network) -> Self {
        Self { pools: Rc::new(Pools::new(network)), memory: MemoryLimit::new(Arc::default()) }
    }

    /// Has replies counted towards a runtime's limits.
    pub(crate) fn within(self, memory: Arc<MemoryLimit>) -> Self {
        Self { memory, ..self }
    }

    /// A meter for one reply.
    pub(crate) fn meter(&self) -> ReplyMeter {
        ReplyMeter::new(self.memory.clone())
    }

    /// Sends `request` and waits for the head of its reply, however long that takes: only
    /// connecting has a timeout. Dropping the future or the response closes the connection.
    ///
    /// A 307 or 308 within the origin is followed. Any other redirect is returned as it came,
    /// because following it would hand the keys and the prompt to whoever it names.
    pub(crate) async fn send(&self, request: Request<'_>) -> Result<Response, HttpError> {
        let response = self.exchange(&request, request.target).await?;
        if response.redirect().is_none() {
            return Ok(response);
        }
        // Boxed, so that the rare path does not make every call's future bigger.
        Box::pin(self.follow(&request, response)).await
    }

    async fn follow(
        &self,
        request: &Request<'_>,
        mut response: Response,
    ) -> Result<Response, HttpError> {
        let mut target = request.target.clone();
        let mut followed = 0;
        while let Some(next) = response.redirect().and_then(|to| target.within_origin(to)) {
            if followed == MAX_REDIRECTS {
                return Err(HttpError::Redirects { peer: target.peer().clone(), limit: followed });
            }
            response.drain();
            response = self.exchange(request, &next).await.map_err(HttpError::after_redirect)?;
            target = next;
            followed += 1;
        }
        Ok(response)
    }

    /// As [`Http::send`], to `target`, and with no redirect followed.
    pub(super) async fn exchange(
        &self,
        request: &Request<'_>,
        target: &Target,
    ) -> Result<Response, HttpError> {
        loop {
            let sending =
                self.pools.head(request, target)?.send((request.body)(), request.long_lived);
            match sending.await.map_err(|error| HttpError::from_send(error, target.peer())) {
                Err(HttpError::NoDescriptor) => self.pools.close_idle(),
                reply => return Response::new(reply?, target.peer().clone()),
            }
            Box::pin(descriptors::pause()).await;
        }
    }
}
