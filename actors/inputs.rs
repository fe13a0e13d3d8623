//! The actor that owns the open questions: every answer, expiry and withdrawal goes through it.

use std::collections::HashMap;

use actix::{Actor, AsyncContext, Context, Handler, ResponseFuture};
use tokio::sync::oneshot;

use super::supervisor::messages;
use crate::store::{InputState, Store, StoreError};

/// Asks to be told how a question ends. Sent before the question is stored, so no answer is missed.
pub(crate) struct Watch(pub String, pub oneshot::Sender<InputState>);

pub(crate) struct Unwatch(pub String);

/// Closes a question, if it is still open. Answered with its state, and whether this closed it.
pub(crate) struct Close(pub String, pub InputState);

/// The store says that a question has ended.
pub(crate) struct Closed(pub String, pub InputState);

type Closing = Result<Option<(InputState, bool)>, StoreError>;

messages!(Watch => (), Unwatch => (), Close => Closing, Closed => ());

pub(crate) struct Inputs {
    store: Store,
    watchers: HashMap<String, oneshot::Sender<InputState>>,
}

impl Inputs {
    pub(crate) fn new(store: Store) -> Self {
        Self { store, watchers: HashMap::new() }
    }
}

impl Actor for Inputs {
    type Context = Context<Self>;
}

impl Handler<Watch> for Inputs {
    type Result = ();

    fn handle(&mut self, Watch(id, watcher): Watch, _: &mut Context<Self>) {
        self.watchers.insert(id, watcher);
    }
}

impl Handler<Unwatch> for Inputs {
    type Result = ();

    fn handle(&mut self, Unwatch(id): Unwatch, _: &mut Context<Self>) {
        self.watchers.remove(&id);
    }
}

impl Handler<Close> for Inputs {
    type Result = ResponseFuture<Closing>;

    fn handle(&mut self, Close(id, state): Close, cx: &mut Context<Self>) -> Self::Result {
        let closing = self.store.backend().close_input(&id, state);
        let inputs = cx.address();
        Box::pin(async move {
            let closed = closing.await?;
            if let Some((state, _)) = &closed {
                inputs.do_send(Closed(id, state.clone()));
            }
            Ok(closed)
        })
    }
}

impl Handler<Closed> for Inputs {
    type Result = ();

    fn handle(&mut self, Closed(id, state): Closed, _: &mut Context<Self>) {
        if let Some(watcher) = self.watchers.remove(&id) {
            let _ = watcher.send(state);
        }
    }
}
