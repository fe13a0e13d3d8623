//! The supervisor: it owns the ledger, starts node actors, delivers control messages to them, and
//! replaces a node that panicked.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;

use actix::dev::channel::AddressReceiver;
use actix::{
    Actor, ActorContext, Addr, Context, Handler, MessageResult, ResponseFuture, WeakRecipient,
};
use futures_util::future::{join, join_all};
use tokio::sync::oneshot;

use super::account::Reservation;
use super::llm_actor::StartLlm;
use super::node::{Blueprint, Install, NodeHost};
use super::runtime::{Services, Shared};
use crate::policy::ledger::{AccountId, Demand, Exhausted, Ledger, Verdict};
use crate::usage::Usage;

/// Declares actix messages and what each is answered with.
macro_rules! messages {
    ($($message:ty => $result:ty),* $(,)?) => {
        $(impl actix::Message for $message {
            type Result = $result;
        })*
    };
}
pub(crate) use messages;

/// The control message `reset`: forget every MCP session and what was learnt through it.
#[derive(Clone, Copy, Debug)]
pub struct Reset;

/// Runs a node actor on a mailbox that senders may already be using.
pub(crate) struct StartHost {
    pub mailbox: AddressReceiver<NodeHost>,
    pub blueprint: Arc<Blueprint>,
    pub node: Install,
}

pub(crate) struct Panicked {
    pub host: Addr<NodeHost>,
    pub blueprint: Arc<Blueprint>,
}

/// Asks for room for one call. The reservation is sent back armed once the ledger holds it.
pub(crate) struct Reserve(pub Waiter, pub Demand);

pub(crate) struct Waiter {
    pub reservation: Reservation,
    pub reply: oneshot::Sender<Result<Reservation, Exhausted>>,
}

pub(crate) struct Settle {
    pub demand: Demand,
    pub reserved: bool,
    pub spent: Usage,
}

pub(crate) struct ReadAccount(pub AccountId);
pub(crate) struct CloseAccount(pub AccountId);
pub(crate) struct CountAccounts;
pub(crate) struct CloseConnections;
pub(crate) struct Stop;

messages! {
    Reset => (), StartHost => (), Panicked => (), Reserve => (), Settle => (), Stop => (),
    ReadAccount => Usage, CloseAccount => (), CountAccounts => usize, CloseConnections => (),
}

pub(crate) struct Supervisor {
    services: Rc<Services>,
    ledger: Ledger<Waiter>,
    /// The control bus.
    enlisted: Vec<WeakRecipient<Reset>>,
}

impl Supervisor {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        let services = Rc::new(Services::new(shared));
        Self { services, ledger: Ledger::default(), enlisted: Vec::new() }
    }

    fn enlist(&mut self, actor: WeakRecipient<Reset>) {
        // Sweeping only when the list would grow keeps this constant on average.
        if self.enlisted.len() == self.enlisted.capacity() {
            self.enlisted.retain(|actor| actor.upgrade().is_some());
            self.enlisted.reserve(self.enlisted.len());
        }
        self.enlisted.push(actor);
    }
}

/// A caller that has gone drops its reservation unread, which gives it back.
fn deliver((Waiter { reservation, reply }, verdict): Verdict<Waiter>) {
    let _ = reply.send(verdict.map(|demand| reservation.armed(demand)));
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

impl Handler<StartHost> for Supervisor {
    type Result = ();

    fn handle(&mut self, start: StartHost, _: &mut Context<Self>) {
        let host = NodeHost::new(start.node, start.blueprint, self.services.clone());
        self.enlist(Context::with_receiver(start.mailbox).run(host).downgrade().recipient());
    }
}

impl Handler<StartLlm> for Supervisor {
    type Result = ();

    fn handle(&mut self, start: StartLlm, _: &mut Context<Self>) {
        self.enlist(start.run(self.services.clone()).downgrade().recipient());
    }
}

impl Handler<Reset> for Supervisor {
    type Result = ();

    fn handle(&mut self, _: Reset, _: &mut Context<Self>) {
        self.services.mcp.reset();
        self.services.shared.workers.iter().for_each(|worker| worker.do_send(Reset));
        self.enlisted.iter().filter_map(WeakRecipient::upgrade).for_each(|to| to.do_send(Reset));
    }
}

impl Handler<Panicked> for Supervisor {
    type Result = ();

    fn handle(&mut self, Panicked { host, blueprint }: Panicked, _: &mut Context<Self>) {
        match catch_unwind(AssertUnwindSafe(|| blueprint.build())) {
            Ok(Some(node)) => host.do_send(node),
            _ => log::error!("node '{}' could not be built anew, so it is kept", blueprint.id),
        }
    }
}

impl Handler<Reserve> for Supervisor {
    type Result = ();

    fn handle(&mut self, Reserve(waiter, demand): Reserve, _: &mut Context<Self>) {
        self.ledger.reserve(waiter, demand).into_iter().for_each(deliver);
    }
}

impl Handler<Settle> for Supervisor {
    type Result = ();

    fn handle(&mut self, Settle { demand, reserved, spent }: Settle, _: &mut Context<Self>) {
        if reserved {
            self.ledger.settle(&demand, spent).into_iter().for_each(deliver);
        } else {
            self.ledger.record(&demand, spent);
        }
    }
}

impl Handler<ReadAccount> for Supervisor {
    type Result = MessageResult<ReadAccount>;

    fn handle(&mut self, ReadAccount(id): ReadAccount, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.ledger.usage(id))
    }
}

impl Handler<CloseAccount> for Supervisor {
    type Result = ();

    fn handle(&mut self, CloseAccount(id): CloseAccount, _: &mut Context<Self>) {
        self.ledger.close(id);
    }
}

impl Handler<CountAccounts> for Supervisor {
    type Result = usize;

    fn handle(&mut self, _: CountAccounts, _: &mut Context<Self>) -> usize {
        self.ledger.accounts()
    }
}

impl Handler<CloseConnections> for Supervisor {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: CloseConnections, _: &mut Context<Self>) -> Self::Result {
        let services = self.services.clone();
        let workers = join_all(services.shared.workers.iter().map(|to| to.send(CloseConnections)));
        Box::pin(async move { drop(join(services.mcp.close(), workers).await) })
    }
}

impl Handler<Stop> for Supervisor {
    type Result = ();

    fn handle(&mut self, _: Stop, cx: &mut Context<Self>) {
        cx.stop();
    }
}
