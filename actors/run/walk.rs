//! Walking a graph: the only code that knows where a message goes next.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use futures_util::StreamExt;
use futures_util::future::Either;
use futures_util::stream::FuturesUnordered;
use tokio::sync::OwnedSemaphorePermit;

use super::splits::{Delivery, Splits, WHOLE_RUN};
use super::{Execution, Results, Stopped};
use crate::actors::effects::{Branch, Hop, MessagePath};
use crate::actors::host::{Handled, Host, Output};
use crate::failure::Failure;
use crate::message::Message;
use crate::report::RunResult;
use crate::workflow::graph::{DEFAULT_PORT, ERROR_PORT, FAILURE_PORT, SUCCESS_PORT};
use crate::workflow::{Graph, NodeRole};

enum Progress<'a> {
    Admitted(Result<OwnedSemaphorePermit, Failure>),
    Handled(Delivery, Branch<'a>, Result<Handled, Failure>),
}

struct Walk<'a> {
    graph: &'a Graph,
    hosts: &'a [Arc<Host>],
    results: &'a mut Results,
    splits: Splits<'a>,
    execution: &'a Execution<'a>,
    messages: usize,
    /// Messages that are ready to be offered to their nodes.
    ready: VecDeque<(usize, Delivery)>,
}

pub(crate) async fn walk_graph(
    graph: &Graph,
    execution: &Execution<'_>,
    results: &mut Results,
) -> Result<(), Stopped> {
    let Execution { run, hosts, .. } = *execution;
    let splits = Splits::new(graph);
    let ready = VecDeque::new();
    let mut walk = Walk { graph, hosts, results, splits, execution, messages: 0, ready };
    let message = Message::new(execution.input().clone());
    walk.deliver(
        graph.entries(),
        Delivery { message, path: MessagePath::default(), frame: WHOLE_RUN },
    )?;

    let admission =
        |node: usize| async move { (node, Progress::Admitted(execution.permit(node).await)) };
    let work = |node: usize, permit, (delivery, branch): (Delivery, _)| {
        let Delivery { message, path, .. } = delivery.clone();
        let replying = hosts[node].send(permit, run.clone(), message, path.within(execution.child));
        async move { (node, Progress::Handled(delivery, branch, replying.await)) }
    };
    // Only the first message in each node's queue waits for a permit. Otherwise the items of a wide
    // split would all be in line ahead of other runs.
    let mut queues: HashMap<usize, VecDeque<_>> = HashMap::default();
    let mut under_way = FuturesUnordered::new();
    loop {
        while let Some((node, delivery)) = walk.next_ready() {
            let waiting = (delivery, run.activity.branch());
            if let Some(queue) = queues.get_mut(&node) {
                queue.push_back(waiting);
            } else if let Some(permit) = execution.try_permit(node) {
                under_way.push(Either::Left(work(node, permit, waiting)));
            } else {
                queues.insert(node, VecDeque::from([waiting]));
                under_way.push(Either::Right(admission(node)));
            }
        }
        match under_way.next().await {
            None => return Ok(()),
            Some((node, Progress::Handled(delivery, _branch, handled))) => {
                walk.route(node, delivery, handled.map_err(|failure| walk.stop(node, failure))?)?;
            }
            Some((node, Progress::Admitted(permit))) => {
                let permit = permit.map_err(|failure| walk.stop(node, failure))?;
                let mut queue = queues.remove(&node).unwrap_or_default();
                under_way
                    .extend(queue.pop_front().map(|next| Either::Left(work(node, permit, next))));
                if !queue.is_empty() {
                    queues.insert(node, queue);
                    under_way.push(Either::Right(admission(node)));
                }
            }
        }
    }
}

impl Walk<'_> {
    fn next_ready(&mut self) -> Option<(usize, Delivery)> {
        self.ready.pop_front().or_else(|| self.splits.next_complete())
    }

    fn deliver(&mut self, targets: &[usize], delivery: Delivery) -> Result<(), Stopped> {
        for (&node, delivery) in targets.iter().zip(std::iter::repeat_n(delivery, targets.len())) {
            self.messages += 1;
            let count = self.execution.check_message_count(self.messages);
            count.map_err(|failure| self.stop(node, failure))?;
            if self.role(node) == NodeRole::Aggregate {
                let copy = self.execution.run.memory.hold(delivery.message.payload.size().memory());
                copy.map_err(|over| self.stop(node, over.into()))?;
                self.splits.gather(node, delivery);
            } else {
                self.splits.enter(delivery.frame, node);
                self.ready.push_back((node, delivery));
            }
        }
        Ok(())
    }

    fn route(&mut self, node: usize, input: Delivery, handled: Handled) -> Result<(), Stopped> {
        let id = &self.hosts[node].blueprint.id;
        let hop = |port, index, payload| {
            input.path.then(Hop { node: id.clone(), place: node, port, index, payload })
        };
        let mut frame = input.frame;
        if self.role(node) == NodeRole::Splitter && handled.failure.is_none() {
            let path = hop("whole".into(), 0, input.message.payload.clone());
            frame = self.splits.open(node, Delivery { path, ..input.clone() });
        }
        for (index, Output { port, message }) in handled.outputs.into_iter().enumerate() {
            let targets = self.graph.targets(node, &port);
            let path = hop(port.clone(), index, message.payload.clone());
            if !targets.is_empty() {
                self.deliver(targets, Delivery { message, path, frame })?;
            } else if port == FAILURE_PORT || port == ERROR_PORT {
                let unwired = || Failure::new(format_args!("its port '{port}' has no edge"));
                return Err(self.stop(node, handled.failure.unwrap_or_else(unwired)));
            } else if self.ends_here(node, &port) {
                let node_id = id.to_string();
                let Message { payload, metadata } = message;
                self.results
                    .push(path, RunResult { node_id, port: port.into(), payload, metadata });
            } else {
                log::debug!(
                    "run {}: node '{id}' dropped a message: its port '{port}' has no edge",
                    self.execution.run.id
                );
            }
        }
        self.splits.leave(input.frame, node);
        Ok(())
    }

    /// Whether a message on a port with no edge is a result. It is if the node has no edges at
    /// all, or if it is a success in a workflow with no terminal.
    fn ends_here(&self, node: usize, port: &str) -> bool {
        let has_terminals = || (0..self.hosts.len()).any(|n| self.role(n) == NodeRole::Terminal);
        self.graph.is_last(node)
            || ([DEFAULT_PORT, SUCCESS_PORT].contains(&port) && !has_terminals())
    }

    fn role(&self, node: usize) -> NodeRole {
        self.hosts[node].blueprint.facts.role
    }

    fn stop(&self, node: usize, failure: Failure) -> Stopped {
        Stopped { node: Some(self.hosts[node].blueprint.id.clone()), failure }
    }
}
