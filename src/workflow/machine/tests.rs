use super::pattern::Pattern;
use super::*;
use crate::settings::Settings;
use crate::workflow::{Document, read_shape};

/// Each as `line: message`.
fn mistakes(yaml: &str) -> Vec<String> {
    let document = Document::parse("m.yaml", yaml).unwrap();
    let settings = Settings::default();
    let mut faults = Vec::new();
    for shape in read_shape(&document, "m", &settings, &mut faults).workflows {
        read_machine(&document, &shape, &Registered::new(), &settings, &mut faults);
    }
    faults.sort_by_key(|fault| fault.line);
    faults.iter().map(|fault| format!("{}: {}", fault.line, fault.message)).collect()
}

#[test]
fn patterns_match_by_the_first_rule_that_applies() {
    let states = ["0", "2", "2.5", "a", "b", "a|b", "inf"];
    for (pattern, matched) in [
        ("*", "0 2 2.5 a b a|b inf"),
        ("!a|b", "0 2 2.5 a b inf"),
        ("a | 2", "2 a"),
        (">=2", "2 2.5"),
        (">2", "2.5"),
        ("<=2", "0 2"),
        ("<2", "0"),
        ("b", "b"),
    ] {
        let parsed = Pattern::parse(pattern).unwrap();
        let found = Vec::from_iter(states.into_iter().filter(|state| parsed.matches(state)));
        assert_eq!(found.join(" "), matched, "{pattern}");
    }
}

#[test]
fn all_mistakes_are_reported_together_with_their_lines() {
    let file = r#"ouput: x
params: {result: {default: 1}}
steps:
  - states: [0, reveiw]
    maxTimes: 0
    when: 1 +
    actions:
      - {actor: ot, method: print}
      - {actor: llm, method: promt}
      - {actor: llm, method: prompt, arguments: [a, b]}
      - {actor: llm, method: setToken, arguments: "${payload.key}"}
      - {actor: loader, method: createChild, arguments: [ROOT, db, org.example.Database]}
      - {actor: this, method: doNothing, as: state}
  - states: [review, end]
  - states: [">5", end]
    breakpoint: true
"#;
    let expected = [
        "1: unknown key 'ouput' (did you mean 'output'?)",
        "2: 'result' already has a meaning",
        "5: maxTimes must be 1 or more",
        "6: when: Invalid expression",
        "8: unknown actor 'ot' (did you mean 'out'?)",
        "9: unknown method 'promt' (did you mean 'prompt'?)",
        "10: llm.prompt: it takes one argument, not 2",
        "11: llm.setToken: a token must be decrypted:<name>",
        "12: loader.createChild: it can only make an LlmActor",
        "13: 'state' already has a meaning",
        "14: state 'review' is unreachable (did you mean 'reveiw'?)",
        "15: '>5' matches no reachable state",
        "16: 'breakpoint' is not supported",
    ];
    let found = mistakes(file);
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    found
        .iter()
        .zip(expected)
        .for_each(|(found, start)| assert!(found.starts_with(start), "{found}"));
}

#[test]
fn a_malformed_machine_gets_one_clear_mistake() {
    let too_many = format!("steps: [{}]", "{states: [0, 0]},".repeat(2001));
    for (file, mistake) in [
        ("steps: []", "steps must not be empty"),
        ("steps:", "steps must be a list"),
        ("steps: [7]", "a step must be a map"),
        ("states: [a]", "states must be a map"),
        ("states: {a: {code: [{args: x}]}}", "action is mandatory"),
        (
            "states: {a: {code: [{action: setUrl, args: 'http://u:pw@h'}]}}",
            "llm.setUrl: a URL cannot",
        ),
        ("{states: {a: {}}, steps: []}", "use states or steps, not both"),
        ("steps: [{states: [0]}, {states: [a, end]}]", "states must be [from, to]"),
        ("steps: [{states: [start, end]}]", "no step starts from \"0\""),
        ("steps: [{states: [0, end]}, {states: [end, 0]}]", "no step can start from 'end'"),
        ("steps: [{states: ['jexl:n > 1', end]}]", "jexl: is not supported"),
        ("steps: [{states: ['>x', end]}]", "'>x' must compare with a number"),
        ("{nodes: [{nodeId: out, type: X}], states: {a: {}}}", "there is already an actor 'out'"),
        (&too_many, "Workflow is too large: at most 2000 steps (limits.nodes)"),
    ] {
        let found = mistakes(file);
        assert!(matches!(&*found, [one] if one[3..].starts_with(mistake)), "{mistake}: {found:?}");
    }
}

#[test]
fn a_machine_that_cannot_end_or_would_store_a_password_is_a_mistake() {
    let file = "params: {url: {default: 'http://me:hunter2@host'}}\nsteps: [{states: [0, ned]}]";
    let found = mistakes(file);
    assert!(found[0].starts_with("1: a URL cannot hold a literal password"), "{found:?}");
    assert_eq!(found[1..], ["2: no step leaves 'ned', and none leads to 'end'"]);
}

#[test]
fn reading_a_node_that_is_not_there_is_a_mistake() {
    let file = "nodes: [{nodeId: draft, type: X}]
output: ${nodes.final}
steps:
  - states: [0, end]
    when: nodes.drat.ok and nodes.draft.ok
    actions: [{actor: out, method: print, arguments: '${nodes.draft.text} ${nodes.review.text}'}]";
    assert_eq!(
        mistakes(file),
        [
            "2: nodes.final is not a node",
            "5: nodes.drat is not a node (did you mean 'draft'?)",
            "6: nodes.review is not a node"
        ]
    );
}
