//! The further threads of a runtime. Each has connections of its own and only carries out jobs;
//! permits, the ledger, rate limits and runs stay where they are.

use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, Context, Handler, ResponseFuture};
use actix_rt::System;

use super::node::Assignment;
use super::runtime::{Services, Shared};
use super::supervisor::{CloseConnections, Reset, Stop};

pub(crate) struct Worker(Rc<Services>);

impl Worker {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self(Rc::new(Services::new(shared)))
    }
}

impl Actor for Worker {
    type Context = Context<Self>;
}

impl Handler<Assignment> for Worker {
    type Result = ();

    fn handle(&mut self, assignment: Assignment, _: &mut Context<Self>) {
        assignment.start(&self.0);
    }
}

impl Handler<Reset> for Worker {
    type Result = ();

    fn handle(&mut self, _: Reset, _: &mut Context<Self>) {
        self.0.mcp.reset();
    }
}

impl Handler<CloseConnections> for Worker {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: CloseConnections, _: &mut Context<Self>) -> Self::Result {
        let services = self.0.clone();
        Box::pin(async move { services.mcp.close().await })
    }
}

impl Handler<Stop> for Worker {
    type Result = ();

    fn handle(&mut self, _: Stop, _: &mut Context<Self>) {
        System::current().stop();
    }
}
