use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::*;
use crate::settings::Settings;
use crate::workflow::{Body, Document, NodeShape, read_shape};

/// A node's facts follow from its type; `config.reads` stands in for a placeholder.
fn facts(node: &NodeShape) -> Option<NodeFacts> {
    let (role, ports, needed) = match node.kind.as_str() {
        "PLAIN" => (NodeRole::Processor, "default", ""),
        "ROUTED" => (NodeRole::Processor, "default invalid error", ""),
        "STATUS" => (NodeRole::Processor, "success failure error", ""),
        "BRANCH" => (NodeRole::Processor, "yes no failure", "yes no"),
        "TRIGGER" => (NodeRole::Trigger, "default", ""),
        "TERMINAL" => (NodeRole::Terminal, "", ""),
        "SPLIT" => (NodeRole::Splitter, "default", ""),
        "GATHER" => (NodeRole::Aggregate, "default", ""),
        _ => return None,
    };
    let words = |text: &str| text.split_whitespace().map(str::to_owned).collect();
    let reads_nodes = words(node.config["reads"].as_str().unwrap_or_default());
    Some(NodeFacts {
        role,
        ports: words(ports),
        ports_needing_edges: words(needed),
        routes_by_status: false,
        reads_nodes,
    })
}

/// Nodes are written `id:type:reads` and edges `source:target:port`; without edges, it is a chain.
fn check(nodes: &str, edges: Option<&str>) -> (Graph, Vec<String>) {
    let list = |text: &str, make: fn([Option<&str>; 3]) -> Value| {
        let parts = |item: &str| make(std::array::from_fn(|at| item.split(':').nth(at)));
        text.split_whitespace().map(parts).collect::<Value>()
    };
    let mut file = json!({"nodes": list(nodes, |[id, kind, reads]| {
        json!({"nodeId": id, "type": kind.unwrap_or("plain"), "config": {"reads": reads}})
    })});
    if let Some(edges) = edges {
        file["edges"] = list(
            edges,
            |[from, to, port]| json!({"source": from, "target": to, "sourcePort": port}),
        );
    }
    let document = Document::from_value("", file);
    let mut faults = Vec::new();
    let workflow =
        read_shape(&document, "w", &Settings::default(), &mut faults).workflows.remove(0);
    let Body::Graph(edges) = &workflow.body else { panic!("not a graph") };
    let facts: Vec<_> = workflow.nodes.iter().map(facts).collect();
    let graph = check_graph(&document, &workflow.nodes, edges, &facts, &mut faults);
    (graph, faults.into_iter().map(|fault| fault.message).collect())
}

fn clean(nodes: &str, edges: Option<&str>) -> Graph {
    let (graph, faults) = check(nodes, edges);
    assert_eq!(faults, [""; 0]);
    graph
}

#[test]
fn each_broken_rule_is_reported_once() {
    let unknown_port = "Edge a -> b uses output port";
    for (nodes, edges, expected) in [
        ("a a b", "a:b", "Duplicate node id 'a'"),
        (
            "a reply",
            "a:repyl",
            "Edge a -> repyl references an unknown node 'repyl' (did you mean 'reply'?)",
        ),
        ("a b", "a:b a:b", "Edge a -> b is defined more than once"),
        (
            "a b",
            "a:b:x",
            &format!("{unknown_port} 'x' that the source does not have (it has default)"),
        ),
        (
            "a b",
            "a:b:error",
            &format!(
                "{unknown_port} 'error' that the source does not have (it needs engine.onError: ROUTE)"
            ),
        ),
        ("a b:trigger", "a:b", "Trigger node b cannot have incoming edges"),
        ("a:terminal b", "a:b:x", "Terminal node a cannot have outgoing edges"),
        ("z a b c", "a:b b:c c:a c:z", "Workflow DAG contains cycles: a -> b -> c -> a"),
        ("a", "a:a", "Workflow DAG contains cycles: a -> a"),
        ("a:branch b", "a:b:yes", "Node a needs an edge from its port 'no'"),
        ("a b:plain:c.text c", "a:b a:c", "Node b reads nodes.c, which is not an earlier node"),
        ("a:plain:a", "", "Node a reads nodes.a, which is not an earlier node"),
        (
            "ask b:plain:aks.x",
            "ask:b",
            "Node b reads nodes.aks, which is not a node (did you mean 'ask'?)",
        ),
    ] {
        assert_eq!(check(nodes, Some(edges)).1, [expected]);
    }
}

#[test]
fn what_the_rules_leave_open_is_accepted() {
    clean("a b:branch", Some("a:b"));
    clean("a:faulty b", Some("a:b:any"));
    clean("a.b c d:plain:a.b.items[0] a", None);
}

#[test]
fn ports_are_spelled_out_and_each_target_is_reached_once() {
    let graph = clean("a:routed b:status c d", Some("a:b a:c:* a:c:default a:d:error b:d"));
    let expected = [
        (0, "default", 1),
        (0, "default", 2),
        (0, "invalid", 2),
        (0, "error", 3),
        (1, "success", 3),
        (1, "failure", 3),
    ];
    assert_eq!(graph.edges().collect::<Vec<_>>(), expected);
    assert_eq!((graph.entries(), graph.is_last(1), graph.is_last(2)), (&[0][..], false, true));
}

#[test]
fn a_chain_leaves_failures_unwired() {
    let graph = clean("a:routed b:status c:branch d", None);
    let expected = [(0, "default", 1), (1, "success", 2), (2, "yes", 3), (2, "no", 3)];
    assert_eq!(graph.edges().collect::<Vec<_>>(), expected);
}

#[test]
fn order_keeps_file_order_among_ties() {
    assert_eq!(clean("a b c d", Some("c:a")).order(), [1, 2, 0, 3]);
}

#[test]
fn the_longest_chain_pairs_its_splitters_and_aggregates() {
    let kind = |n| if n < 1_000 { "split" } else { "gather:0" };
    let graph = clean(&(0..2_000).map(|n| format!("{n}:{} ", kind(n))).collect::<String>(), None);
    assert!((0..1_000).all(|splitter| graph.closers_of(splitter) == [1_999 - splitter]));
    assert_eq!(graph.aggregates_after(1_997), [1_998, 1_999]);
}

/// Every path of one edge or more from `from`, up to `limit` edges.
fn paths(edges: &BTreeSet<(usize, usize)>, from: usize, limit: usize) -> Vec<Vec<usize>> {
    let mut found = Vec::new();
    for &(_, next) in edges.iter().filter(|edge| edge.0 == from && limit > 0) {
        found.push(vec![next]);
        found
            .extend(paths(edges, next, limit - 1).iter().map(|rest| [&[next], &rest[..]].concat()));
    }
    found
}

#[test]
fn random_graphs_agree_with_walking_every_path() {
    let mut rng = fastrand::Rng::with_seed(7);
    let mut acyclic = 0;
    for _ in 0..600 {
        let size = rng.usize(2..8);
        let kinds: Vec<_> =
            (0..size).map(|_| ["plain", "split", "gather"][rng.usize(..3)]).collect();
        let pairs = (0..rng.usize(..10)).map(|_| (rng.usize(..size), rng.usize(..size)));
        let edges: BTreeSet<_> = pairs.filter(|(from, to)| from != to).collect();
        let nodes: String =
            kinds.iter().enumerate().map(|(n, kind)| format!("{n}:{kind} ")).collect();
        let written: String = edges.iter().map(|(from, to)| format!("{from}:{to} ")).collect();
        let (graph, faults) = check(&nodes, Some(&written));

        let walks: Vec<_> = (0..size).map(|node| paths(&edges, node, size)).collect();
        let has_cycle = (0..size).any(|node| walks[node].iter().any(|path| path.contains(&node)));
        assert_eq!(!faults.is_empty(), has_cycle, "{written}");
        if !has_cycle {
            acyclic += 1;
            let rank = |node| graph.order().iter().position(|&at| at == node).unwrap();
            assert!(edges.iter().all(|&(from, to)| rank(from) < rank(to)), "{written}");
            (0..size).for_each(|node| assert_aggregates(&graph, &kinds, node, &walks[node]));
        }
    }
    assert!((100..500).contains(&acyclic), "both kinds of graph should be common: {acyclic}");
}

fn assert_aggregates(graph: &Graph, kinds: &[&str], node: usize, walks: &[Vec<usize>]) {
    let after: BTreeSet<_> =
        walks.concat().into_iter().filter(|&at| kinds[at] == "gather").collect();
    assert_eq!(graph.aggregates_after(node), Vec::from_iter(after), "{graph:?}");
    let closer = |path: &Vec<usize>| {
        let mut open = 1;
        path.iter().copied().find(|&at| {
            open += i32::from(kinds[at] == "split") - i32::from(kinds[at] == "gather");
            open == 0
        })
    };
    if kinds[node] == "split" {
        let closers: BTreeSet<_> = walks.iter().filter_map(closer).collect();
        assert_eq!(graph.closers_of(node), Vec::from_iter(closers), "{graph:?}");
    }
}
