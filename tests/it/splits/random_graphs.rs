//! Random graphs, run with random delays, against a model that takes one node at a time.

use std::collections::{BTreeMap, BTreeSet};

use callboard::{Context, Failure, Message, Node, NodeSpec, Output};

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// Makes a list of none to three items. It is always followed by a `Split` alone.
    List,
    Split,
    Gather,
    /// Emits none to two messages.
    Work,
}

/// What node `id` makes of a payload. It looks random, but depends on nothing else.
fn derive(id: usize, payload: &Value, most: usize) -> Vec<Value> {
    let mix = |sum: u64, byte| sum.wrapping_mul(31).wrapping_add(u64::from(byte));
    let mut random = fastrand::Rng::with_seed(payload.to_string().bytes().fold(id as u64, mix));
    let count = random.usize(..=most).max(random.usize(..=most));
    (0..count).map(|_| random.u32(..).into()).collect()
}

fn outputs(kind: Kind, id: usize, payload: &Value) -> Vec<Value> {
    match kind {
        Kind::List => vec![derive(id, payload, 3).into()],
        _ => derive(id, payload, 2),
    }
}

#[derive(Clone)]
struct Dawdler(Kind, usize);

impl Node for Dawdler {
    async fn process(&self, message: &Message, _: &Context) -> Result<Vec<Output>, Failure> {
        for _ in 0..fastrand::usize(..8) {
            tokio::task::yield_now().await;
        }
        let payloads = outputs(self.0, self.1, &message.payload).into_iter();
        Ok(payloads.map(|payload| Output::on("default", message.with_payload(payload))).collect())
    }
}

/// Each node's kind and parents. Edges lead only to later nodes.
#[derive(Debug)]
struct Graph(Vec<(Kind, BTreeSet<usize>)>);

#[derive(Clone)]
struct Item {
    payload: Value,
    /// The splits that it is inside of, outermost first.
    splits: Vec<usize>,
    /// Each node that it has left, and as which of that node's outputs.
    path: Vec<(usize, usize)>,
}

impl Graph {
    fn random(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut nodes = vec![(Kind::Work, BTreeSet::new())];
        for _ in 0..random.usize(3..12) {
            let sources = Vec::from_iter(
                (0..nodes.len()).rev().filter(|&n| nodes[n].0 != Kind::List).take(3),
            );
            let parents =
                (0..random.usize(1..=2)).map(|_| sources[random.usize(..sources.len())]).collect();
            let kind = [Kind::List, Kind::Gather, Kind::Work][random.usize(..3)];
            nodes.push((kind, parents));
            if kind == Kind::List {
                nodes.push((Kind::Split, [nodes.len() - 1].into()));
            }
        }
        Self(nodes)
    }

    fn workflow(&self) -> Workflow {
        let mut builder = Workflow::builder("random");
        for (id, (kind, parents)) in self.0.iter().enumerate() {
            let spec = match kind {
                Kind::Split => NodeSpec::new("SPLITTER"),
                Kind::Gather => NodeSpec::new("AGGREGATE"),
                _ => NodeSpec::custom(Dawdler(*kind, id)),
            };
            builder = builder.node(&format!("n{id}"), spec.concurrency(1 + id % 3));
            for parent in parents {
                builder = builder.edge(&format!("n{parent}"), &format!("n{id}"));
            }
        }
        builder.build().unwrap()
    }

    fn children(&self, id: usize) -> impl Iterator<Item = usize> {
        (id..self.0.len()).filter(move |&child| self.0[child].1.contains(&id))
    }

    /// Whether some way from `id`, `depth` splits further in, has `gather` close the outermost.
    fn closes(&self, id: usize, depth: usize, gather: usize) -> bool {
        self.children(id).any(|child| match self.0[child].0 {
            Kind::Gather if depth == 0 => child == gather,
            Kind::Gather => self.closes(child, depth - 1, gather),
            Kind::Split => self.closes(child, depth + 1, gather),
            _ => self.closes(child, depth, gather),
        })
    }

    /// What leaves each of the last nodes.
    fn expected(&self) -> Vec<(String, String)> {
        let mut emitted = Vec::<Vec<Item>>::new();
        let mut splits = Vec::new();
        for (id, (kind, parents)) in self.0.iter().enumerate() {
            let mut arriving =
                Vec::from_iter(parents.iter().flat_map(|&parent| emitted[parent].clone()));
            arriving.extend((id == 0).then(|| Item {
                payload: json!(0),
                splits: vec![],
                path: vec![],
            }));
            emitted.push(match kind {
                Kind::Gather => self.gather(id, arriving, &splits),
                Kind::Split => Vec::from_iter(arriving.into_iter().flat_map(|mut list| {
                    splits.push((id, list.clone()));
                    list.splits.push(splits.len() - 1);
                    list.then(id, list.payload.as_array().unwrap().clone())
                })),
                _ => arriving
                    .iter()
                    .flat_map(|item| item.then(id, outputs(*kind, id, &item.payload)))
                    .collect(),
            });
        }
        let last = emitted.iter().enumerate().filter(|(id, _)| self.children(*id).next().is_none());
        last.flat_map(|(id, items)| {
            items.iter().map(move |it| (format!("n{id}"), it.payload.to_string()))
        })
        .collect()
    }

    /// `splits` holds each split so far: its node, and the list that was split.
    fn gather(&self, id: usize, mut arriving: Vec<Item>, splits: &[(usize, Item)]) -> Vec<Item> {
        let closed = (0..splits.len()).filter(|&split| self.closes(splits[split].0, 0, id));
        let mut groups = BTreeMap::from_iter(closed.map(|split| (Some(split), Vec::new())));
        arriving.sort_by(|a, b| a.path.cmp(&b.path));
        for item in arriving {
            groups.entry(item.splits.last().copied()).or_default().push(item.payload);
        }
        let emit = |(split, items): (Option<usize>, Vec<Value>)| {
            let before = match split.map(|split| &splits[split]) {
                Some((splitter, list)) => list.then(*splitter, vec![Value::Null]).remove(0),
                None => Item { payload: Value::Null, splits: vec![], path: vec![] },
            };
            before.then(id, vec![json!({ "items": items, "count": items.len() })])
        };
        groups.into_iter().flat_map(emit).collect()
    }
}

impl Item {
    fn then(&self, id: usize, payloads: Vec<Value>) -> Vec<Self> {
        let next = |(index, payload)| Self {
            payload,
            splits: self.splits.clone(),
            path: [&self.path[..], &[(id, index)]].concat(),
        };
        payloads.into_iter().enumerate().map(next).collect()
    }
}

#[tokio::test]
async fn aggregates_emit_what_the_model_says() {
    let runtime = runtime();
    let mut nested = 0;
    for seed in 0..1000 {
        let graph = Graph::random(seed);
        let report = in_time(runtime.run(&graph.workflow(), json!(0))).await.unwrap();
        assert_eq!(report.error, None, "seed {seed}: {graph:?}");
        let got =
            report.results.iter().map(|it| (it.node_id.clone(), it.payload.json().to_string()));
        let mut got = Vec::from_iter(got);
        let mut expected = graph.expected();
        got.sort();
        expected.sort();
        assert_eq!(got, expected, "seed {seed}: {graph:?}");
        nested += u32::from(got.iter().any(|(_, payload)| payload.matches("items").count() > 2));
    }
    assert!(nested > 50, "only {nested} graphs gathered what was itself gathered");
}
