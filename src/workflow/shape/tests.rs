use super::*;

fn read_with(text: &str, settings: &Settings) -> (FileShape, Vec<String>) {
    let mut faults = Vec::new();
    let shape = read_shape(&Document::parse("", text).unwrap(), "stem", settings, &mut faults);
    faults.sort_by_key(|fault| fault.line);
    (shape, faults.iter().map(Fault::to_string).collect())
}

fn faults(text: &str) -> Vec<String> {
    read_with(text, &Settings::default()).1
}

fn clean(text: &str) -> FileShape {
    let (shape, faults) = read_with(text, &Settings::default());
    assert_eq!(faults, [""; 0]);
    shape
}

fn edges(workflow: &WorkflowShape) -> Vec<(&str, &str, bool)> {
    let Body::Graph(edges) = &workflow.body else { panic!("not a graph") };
    edges.iter().map(|edge| (edge.source.as_str(), edge.target.as_str(), edge.chained)).collect()
}

#[test]
fn a_bundle_with_display_keys() {
    let shape = clean(
        "{$schema: s, x-base: {}, sessionId: desk, name: Desk, tags: {a: b}, assignments: [], workflows: {
          chat: {workflowId: chat, groupColors: {}, queueBy: k, edges: [{source: 1, target: '2'}],
                 nodes: [{nodeId: 1, type: a, group: g, color: red}, {nodeId: 2, type: b}]},
          other: {type: a}}}",
    );
    let [chat, other] = &shape.workflows[..] else { panic!("two workflows") };
    assert_eq!(shape.bundle_id.as_deref(), Some("desk"));
    assert_eq!(edges(chat), [("1", "2", false)]);
    assert_eq!(chat.queue_by, Some(("k".to_owned(), chat.place.key("queueBy"))));
    assert_eq!((other.id.as_str(), other.id_given), ("other", true));
}

#[test]
fn nodes_form_a_chain_only_without_an_edges_key() {
    let nodes = "nodes: [{nodeId: a, type: t}, {nodeId: b, type: t}, {nodeId: c, type: t}]";
    assert_eq!(edges(&clean(nodes).workflows[0]), [("a", "b", true), ("b", "c", true)]);
    assert_eq!(edges(&clean(&format!("{nodes}\nedges: []")).workflows[0]), []);
}

#[test]
fn a_single_node_is_named_after_its_type() {
    let workflow = &clean("type: Llm_Call\nconfig: {model: m}").workflows[0];
    assert_eq!((workflow.id.as_str(), workflow.id_given), ("stem", false));
    let node = &workflow.nodes[0];
    assert_eq!((node.id.as_str(), node.kind.as_str()), ("llm_call", "LLM_CALL"));
    assert_eq!(node.config["model"], "m");
}

#[test]
fn a_state_machine_keeps_its_own_keys() {
    let workflow = &clean("{steps: [], params: {}, nodes: [{nodeId: a, type: t}]}").workflows[0];
    assert!(matches!(workflow.body, Body::Machine));
    assert_eq!(workflow.nodes[0].id, "a");
}

#[test]
fn all_mistakes_are_reported_together() {
    let text = "workflowID: x
admission: {max: 1}
nodes:
  - nodeId: a/b
    type: t
    prompt: hi
  - nodeId: untyped
  - type: t
  - {nodeId: c, type: t, config: []}
  - 7
edges:
  - {source: a/b, target: untyped, sourceport: x}
  - {source: [a]}
";
    let (shape, faults) = read_with(text, &Settings::default());
    let expected = [
        "line 1: unknown key 'workflowID' (did you mean 'workflowId'?)",
        "line 2: 'admission' is not supported",
        "line 4: nodeId must not contain '/', '\\', '..' or control characters",
        "line 6: unknown key 'prompt'; a node's options go inside 'config'",
        "line 7: type is mandatory",
        "line 8: nodeId is mandatory",
        "line 9: config must be a map",
        "line 10: a node must be a map",
        "line 12: unknown key 'sourceport' (did you mean 'sourcePort'?)",
        "line 13: source must be text",
        "line 13: target is mandatory",
    ];
    assert_eq!(faults, expected);
    assert_eq!(edges(&shape.workflows[0]), [], "an unread node's edge would be a second fault");
}

#[test]
fn files_of_no_usable_form_are_explained() {
    for (text, expected) in [
        ("[1]", "a workflow file must be a map"),
        ("node: []", "unknown key 'node' (did you mean 'nodes'?)"),
        ("name: x", "expected 'nodes'"),
        ("replies: {a: [hi]}", "this is a script"),
        ("nodes: []", "at least one node"),
        ("edges: []", "at least one node"),
        ("nodes: {a: 1}", "nodes must be a list"),
        ("workflows: []", "workflows must be a map"),
        ("workflows: {a: {workflowId: b, type: t}}", "workflowId 'b' differs from its key 'a'"),
        ("workflows: {a..b: {type: t}}", "a workflow's id must not contain"),
        ("{nodeId: '', type: t}", "nodeId must not be blank"),
        (&format!("{{nodeId: {}, type: t}}", "n".repeat(257)), "at most 256 characters"),
    ] {
        let faults = faults(text);
        assert!(faults.iter().any(|fault| fault.contains(expected)), "{text}: {faults:?}");
    }
}

#[test]
fn size_is_limited() {
    let mut settings = Settings::default();
    settings.set("limits.nodes", 2).unwrap();
    let faults = |nodes, edges| {
        let nodes = "{nodeId: a, type: t},".repeat(nodes);
        let edges = "{source: a, target: a},".repeat(edges);
        read_with(&format!("{{nodes: [{nodes}], edges: [{edges}]}}"), &settings).1
    };
    let too_large = ["line 1: Workflow is too large: at most 2 nodes and 8 edges (limits.nodes)"];
    assert_eq!(faults(2, 8), [""; 0]);
    assert_eq!(faults(3, 0), too_large);
    assert_eq!(faults(2, 9), too_large);
}
