//! The actor that owns the open questions. Every answer, expiry and withdrawal goes through it.

use std::collections::HashMap;

use actix::dev::channel::channel;
use actix::{Actor, Addr, AsyncContext, Context, Handler, MailboxError, ResponseFuture};
use actix_rt::ArbiterHandle;
use tokio::sync::{broadcast, oneshot};

use super::messages;
use crate::policy::input::InputRequest;
use crate::store::{Entry, InputState, Store, StoreError};

/// A subscriber that falls further behind than this reads the open questions from the store.
const UNREAD_QUESTIONS: usize = 64;

/// The question's state, and whether this attempt to close it set that state. `None` if there is no
/// such question.
type Closing = Result<Option<(InputState, bool)>, StoreError>;

/// The handle on the actor.
pub(crate) struct OpenQuestions {
    actor: Addr<QuestionsActor>,
    opened: broadcast::Sender<InputRequest>,
}

impl OpenQuestions {
    pub(crate) fn start(store: Store, arbiter: &ArbiterHandle) -> Self {
        let (sender, mailbox) = channel(0);
        let actor = QuestionsActor { store, watchers: HashMap::new() };
        arbiter.spawn_fn(|| _ = Context::with_receiver(mailbox).run(actor));
        Self { actor: Addr::new(sender), opened: broadcast::Sender::new(UNREAD_QUESTIONS) }
    }

    /// Gives the question's state once it is closed.
    pub(crate) fn watch(&self, id: &str) -> oneshot::Receiver<InputState> {
        let (watcher, closed) = oneshot::channel();
        self.actor.do_send(Watch(id.into(), watcher));
        closed
    }

    pub(crate) fn unwatch(&self, id: &str) {
        self.actor.do_send(Unwatch(id.into()));
    }

    /// Closes the question in the store, unless it is closed already, and tells its watcher.
    /// `entries` are added in the same commit.
    pub(crate) async fn close(
        &self,
        id: &str,
        state: InputState,
        entries: Vec<Entry>,
    ) -> Result<Closing, MailboxError> {
        self.actor.send(Close(id.into(), state, entries)).await
    }

    pub(crate) fn withdraw(&self, id: &str) {
        self.actor.do_send(Close(id.into(), InputState::Withdrawn, Vec::new()));
    }

    /// Tells the watcher of a question that another process has closed.
    pub(crate) fn closed_elsewhere(&self, id: String, state: InputState) {
        self.actor.do_send(Closed(id, state));
    }

    /// Tells the subscribers of a new question.
    pub(crate) fn announce(&self, question: InputRequest) {
        let _ = self.opened.send(question);
    }

    pub(crate) fn subscribe(&self) -> broadcast::Receiver<InputRequest> {
        self.opened.subscribe()
    }
}

struct Watch(String, oneshot::Sender<InputState>);
struct Unwatch(String);
struct Close(String, InputState, Vec<Entry>);
struct Closed(String, InputState);

messages!(Watch => (), Unwatch => (), Close => Closing, Closed => ());

struct QuestionsActor {
    store: Store,
    watchers: HashMap<String, oneshot::Sender<InputState>>,
}

impl Actor for QuestionsActor {
    type Context = Context<Self>;
}

impl Handler<Watch> for QuestionsActor {
    type Result = ();

    fn handle(&mut self, Watch(id, watcher): Watch, _: &mut Context<Self>) {
        self.watchers.insert(id, watcher);
    }
}

impl Handler<Unwatch> for QuestionsActor {
    type Result = ();

    fn handle(&mut self, Unwatch(id): Unwatch, _: &mut Context<Self>) {
        self.watchers.remove(&id);
    }
}

impl Handler<Close> for QuestionsActor {
    type Result = ResponseFuture<Closing>;

    fn handle(&mut self, Close(id, state, entries): Close, cx: &mut Context<Self>) -> Self::Result {
        let closing = self.store.backend().close_input_with(&id, state, entries);
        let actor = cx.address();
        Box::pin(async move {
            let closed = closing.await?;
            if let Some((state, _)) = &closed {
                actor.do_send(Closed(id, state.clone()));
            }
            Ok(closed)
        })
    }
}

impl Handler<Closed> for QuestionsActor {
    type Result = ();

    fn handle(&mut self, Closed(id, state): Closed, _: &mut Context<Self>) {
        if let Some(watcher) = self.watchers.remove(&id) {
            let _ = watcher.send(state);
        }
    }
}
