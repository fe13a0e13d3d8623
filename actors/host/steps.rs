//! The effects of an application's own node: steps of its own code, and calls of built-in nodes.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{Context, Handled, Host, NodeSpec, Workers};
use crate::actors::effects::{CustomStep, Hop, IfUnknown, Subject};
use crate::failure::Failure;
use crate::message::Payload;
use crate::report::StepKind;

const CALLED_NODES_KEPT: NonZeroUsize = NonZeroUsize::new(64).unwrap();
/// Stands for a port in the keys of a called node's steps.
const CALL_PORT: &str = "call";

/// Checks a node, and starts its actor under an id.
type StartActor = fn(&str, NodeSpec, &Arc<Workers>) -> Result<Arc<Host>, Failure>;

/// What one message has done through [`Context::step`] and its like.
#[derive(Default)]
pub(super) struct Steps {
    /// How often each name has been used.
    counts: RefCell<BTreeMap<String, usize>>,
    under_way: Cell<u32>,
    /// A failure that ends the run, even if the node's code ignores it.
    pub ending: OnceCell<Failure>,
}

/// The actors of the nodes that a node has called, by id. Each is kept with its type and options.
pub(super) struct CalledNodes(Mutex<LruCache<String, CalledNode>>);

struct CalledNode {
    kind: String,
    config: Map<String, Value>,
    host: Arc<Host>,
}

impl Default for CalledNodes {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(CALLED_NODES_KEPT)))
    }
}

/// One effect that is under way. Each beside the first is a branch of the run, so that the run is not
/// parked for one's question while another is at work.
struct UnderWay<'a> {
    cx: &'a Context,
    /// Which use of its name it is, from 1.
    number: usize,
}

impl<'a> UnderWay<'a> {
    fn begin(name: &str, cx: &'a Context) -> Result<Self, Failure> {
        if !cx.host.blueprint.takes_steps {
            let why = "to take steps, call or ask, its `side_effects` must be `SideEffects::Steps`";
            return Err(Failure::invalid(why));
        }
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c)) {
            let why = format_args!("a step's name has only letters, digits, '_' and '-': {name:?}");
            return Err(Failure::invalid(why));
        }
        let Steps { counts, under_way, ending } = &cx.steps;
        ending.get().cloned().map_or(Ok(()), Err)?;
        if under_way.replace(under_way.get() + 1) > 0 {
            cx.effects.run().activity.add_branches(1);
        }
        let number = *counts.borrow_mut().entry(name.into()).and_modify(|it| *it += 1).or_insert(1);
        Ok(Self { cx, number })
    }

    fn end<T>(self, outcome: Result<T, Failure>) -> Result<T, Failure> {
        if let Some(failure) = outcome.as_ref().err().filter(|failure| failure.ends_run()) {
            self.cx.steps.ending.get_or_init(|| failure.clone());
        }
        outcome
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        let under_way = &self.cx.steps.under_way;
        if under_way.replace(under_way.get() - 1) > 1 {
            self.cx.effects.run().activity.add_branches(-1);
        }
    }
}

/// These need [`SideEffects::Steps`](crate::SideEffects::Steps). A name may be used again, as in a loop,
/// but effects that run side by side need different names.
impl Context {
    /// Does something that must not happen twice, and journals its result. A resumed run gets that
    /// result and does not call `perform`. If the process died meanwhile, a person is asked what happened.
    ///
    /// `request` says what is done, for the journal and for that person. It must be the same after a
    /// resume. `perform` gets the step's id, to use as an idempotency key. The step counts as one call in
    /// the run's budget.
    ///
    /// # Errors
    ///
    /// What `perform` returns, or that the budget is used up.
    pub async fn step<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        request: impl Serialize,
        perform: impl AsyncFnOnce(String) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.take_step(name, request, true, perform).await
    }

    /// As [`Context::step`], for what is safe to do twice, such as reading a database or a clock. If it
    /// was cut off, it is simply done again. No budget counts it.
    ///
    /// # Errors
    ///
    /// What `perform` returns.
    pub async fn idempotent_step<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        request: impl Serialize,
        perform: impl AsyncFnOnce(String) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.take_step(name, request, false, perform).await
    }

    async fn take_step<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        request: impl Serialize,
        at_most_once: bool,
        perform: impl AsyncFnOnce(String) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let under_way = UnderWay::begin(name, self)?;
        let request = serde_json::to_value(request).map_err(Failure::invalid)?;
        let key = format!("{name}.{}", under_way.number);
        let subject =
            || Subject { name: format!("Step '{name}'"), context: json!({ "request": request }) };
        let output = |text: String| {
            let readings = serde_json::from_str(&text).into_iter().chain([json!(text)]);
            readings
                .into_iter()
                .find(|value: &Value| T::deserialize(value).is_ok())
                .unwrap_or_default()
        };
        let step = CustomStep {
            kind: StepKind::Custom,
            name: &key,
            if_unknown: match at_most_once {
                true => IfUnknown::Ask { subject: &subject, output: &output },
                false => IfUnknown::Repeat,
            },
            precondition: Ok(()),
            is_a_call: at_most_once,
        };
        let taking = self.custom_step(
            step,
            || &request,
            async |_| {
                serde_json::to_value(perform(self.idempotency_key(&key)).await?)
                    .map_err(Failure::new)
            },
        );
        let result = under_way.end(taking.await)?;
        let misfit = |why| Failure::invalid(format_args!("the result of step '{name}': {why}"));
        T::deserialize(result).map_err(misfit)
    }

    /// Has the node `spec` handle `payload` within this run.
    pub(crate) async fn call_node(
        &self,
        name: &str,
        spec: NodeSpec,
        payload: Payload,
        start: StartActor,
    ) -> Result<Handled, Failure> {
        let under_way = UnderWay::begin(name, self)?;
        payload.size().check(self.settings())?;
        let host = self.called_host(name, spec, start)?;
        let own_path = self.effects.path();
        let hop = Hop {
            node: self.host.blueprint.id.clone(),
            place: 0,
            port: CALL_PORT.into(),
            index: under_way.number,
            payload: payload.clone(),
        };
        let path = own_path.then(hop).within(own_path.child());
        let message = self.message.with_payload(payload);
        // The called node takes its place in this node's mailbox, which so bounds them both.
        let calling = async {
            let permit = self.host.permit().await?;
            host.send(permit, self.effects.shared_run(), message, path).await
        };
        under_way.end(self.effects.wait_for_other_node(calling).await)
    }

    fn called_host(
        &self,
        name: &str,
        spec: NodeSpec,
        start: StartActor,
    ) -> Result<Arc<Host>, Failure> {
        let id = format!("{}.{name}", self.node_id());
        if let Some(own) =
            ["budget", "concurrency"].iter().find(|it| spec.config.contains_key(**it))
        {
            return Err(Failure::invalid(format_args!(
                "'{id}': set {own} on the node that calls it"
            )));
        }
        let mut called = self.host.called.0.lock();
        // The options do not tell one sub-agent from another.
        let is_the_same = |known: &&CalledNode| {
            (&known.kind, &known.config) == (&spec.kind, &spec.config)
                && spec.in_memory.sub_agents.is_empty()
                && spec.mistakes.is_empty()
        };
        if let Some(known) = called.get(&id).filter(is_the_same) {
            return Ok(known.host.clone());
        }
        let workers = self.host.workers.upgrade().ok_or_else(Failure::shut_down)?;
        let kind = spec.kind.clone();
        let config = spec.config.clone();
        // Another process may have the function or the model that this one lacks.
        let host = start(&id, spec, &workers).map_err(|failure| {
            if self.should_leave_to_another_process() { failure.into_pause() } else { failure }
        })?;
        called.put(id, CalledNode { kind, config, host: host.clone() });
        Ok(host)
    }
}
