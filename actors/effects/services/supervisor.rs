//! The supervisor. It owns the budget ledger and the control bus, and restarts a node that panicked.

use std::sync::Arc;

use actix::dev::channel::channel;
use actix::{
    Actor, Addr, Context, Handler, MessageResult, Recipient, ResponseFuture, WeakRecipient,
};
use actix_rt::ArbiterHandle;
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::oneshot;

use super::account::Reservation;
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

/// Puts an actor on the control bus, so that it gets every [`Reset`].
pub(crate) struct Subscribe(pub WeakRecipient<Reset>);

/// Reports that a node has panicked. It is answered once the node has been restarted.
pub(crate) struct Panicked {
    pub node_id: Arc<str>,
    pub actor: Recipient<Restart>,
}

/// Tells a node's actor to build its node anew. It is answered with whether that worked.
pub(crate) struct Restart;

/// Asks for room in the budget for one call.
pub(super) struct Reserve(pub Waiter, pub Demand);

/// A call that waits for the ledger's verdict.
pub(super) struct Waiter {
    pub reservation: Reservation,
    pub reply: oneshot::Sender<Result<Reservation, Exhausted>>,
}

/// Books what a call has spent, and frees its room if it had `reserved` any.
pub(super) struct Settle {
    pub demand: Demand,
    pub reserved: bool,
    pub spent: Usage,
}

pub(super) struct ReadAccount(pub AccountId);
pub(super) struct CloseAccount(pub AccountId);
pub(crate) struct CountAccounts;

messages! {
    Reset => (), Subscribe => (), Panicked => (), Restart => bool,
    Reserve => (), Settle => (), ReadAccount => Usage, CloseAccount => (), CountAccounts => usize,
}

#[derive(Default)]
pub(crate) struct Supervisor {
    ledger: Ledger<Waiter>,
    control_bus: Vec<WeakRecipient<Reset>>,
}

impl Supervisor {
    pub(crate) fn start_on(arbiter: &ArbiterHandle) -> Addr<Self> {
        let (sender, mailbox) = channel(0);
        arbiter.spawn_fn(|| _ = Context::with_receiver(mailbox).run(Self::default()));
        Addr::new(sender)
    }
}

/// If the caller has gone, the reservation is dropped here, which gives its room back.
fn deliver((Waiter { reservation, reply }, verdict): Verdict<Waiter>) {
    let _ = reply.send(verdict.map(|demand| reservation.granted(demand)));
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

impl Handler<Subscribe> for Supervisor {
    type Result = ();

    fn handle(&mut self, Subscribe(actor): Subscribe, _: &mut Context<Self>) {
        // Stopped actors are removed only when the list is full, so this takes constant time on average.
        if self.control_bus.len() == self.control_bus.capacity() {
            self.control_bus.retain(|actor| actor.upgrade().is_some());
            self.control_bus.reserve(self.control_bus.len());
        }
        self.control_bus.push(actor);
    }
}

impl Handler<Reset> for Supervisor {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: Reset, _: &mut Context<Self>) -> Self::Result {
        let actors = self.control_bus.iter().filter_map(WeakRecipient::upgrade);
        Box::pin(join_all(actors.map(|actor| actor.send(Reset))).map(drop))
    }
}

impl Handler<Panicked> for Supervisor {
    type Result = ResponseFuture<()>;

    fn handle(
        &mut self,
        Panicked { node_id, actor }: Panicked,
        _: &mut Context<Self>,
    ) -> Self::Result {
        Box::pin(async move {
            if matches!(actor.send(Restart).await, Ok(false)) {
                log::error!("node '{node_id}' could not be built anew, so it is kept");
            }
        })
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
