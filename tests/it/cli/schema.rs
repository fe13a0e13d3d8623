//! `callboard schema` says what the loader does.

use std::collections::BTreeSet;

use callboard::{Loader, Value, Workflow, json};
use regex::Regex;

use super::harness::Project;
use crate::project::{files, manual, root};

async fn schema() -> Value {
    Project::new().run("schema").await.exits(0).json()
}

/// One option as the schema has it.
struct Described<'a> {
    node_type: &'a str,
    /// The keys that lead to it from `config`. `0` stands for an item of a list.
    path: Vec<&'a str>,
    schema: &'a Value,
}

fn options_in(schema: &Value) -> Vec<Described<'_>> {
    fn add<'a>(to: &mut Vec<Described<'a>>, node_type: &'a str, path: &[&'a str], of: &'a Value) {
        for (name, schema) in of["properties"].as_object().into_iter().flatten() {
            let path = [path, &[name.as_str()]].concat();
            add(to, node_type, &path, schema);
            to.push(Described { node_type, path, schema });
        }
        for (key, part) in [("0", "items"), ("any", "additionalProperties")] {
            of.get(part).inspect(|inner| add(to, node_type, &[path, &[key]].concat(), inner));
        }
    }
    let mut options = Vec::new();
    for rule in schema["definitions"]["typed"]["allOf"].as_array().unwrap() {
        let node_type = rule["if"]["properties"]["type"]["const"].as_str().unwrap();
        add(&mut options, node_type, &[], &rule["then"]["properties"]["config"]);
    }
    options
}

impl Described<'_> {
    fn name(&self) -> &str {
        self.path.last().unwrap()
    }

    fn words(&self) -> &[Value] {
        self.schema["anyOf"][0]["enum"].as_array().map_or(&[], Vec::as_slice)
    }

    /// The mistakes that the loader finds once the option has this `value`.
    fn mistakes_with(&self, value: &Value) -> Vec<String> {
        let (name, outer) = self.path.split_last().unwrap();
        // Without a tool, a rule is refused before its other keys are read.
        let is_in_a_rule = outer.ends_with(&["requireApproval", "0"]);
        let mistakes = |value: Option<&Value>| {
            let mut its = if is_in_a_rule { json!({ "tool": "t" }) } else { json!({}) };
            value.inspect(|&value| its[name] = value.clone());
            let config = outer.iter().rfold(its, |inner, key| match *key {
                "0" => json!([inner]),
                _ => json!({ *key: inner }),
            });
            let file = json!({ "type": self.node_type, "config": config }).to_string();
            let error = Workflow::parse("a.json", &file).err().map(|it| it.to_string());
            Vec::from_iter(error.unwrap_or_default().lines().map(String::from))
        };
        let without = mistakes(None);
        mistakes(Some(value)).into_iter().filter(|it| !without.contains(it)).collect()
    }
}

#[tokio::test]
async fn every_option_has_a_type_and_a_description() {
    let schema = schema().await;
    let options = options_in(&schema);
    for Described { node_type, path, schema } in &options {
        let is_described = schema["description"].is_string() && schema["type"][0].is_string();
        assert!(is_described, "add {path:?} of {node_type} to options.json");
    }

    // The loader lists only the top-level options, so the others are taken from its source.
    let names = BTreeSet::from_iter(options.iter().map(Described::name));
    let reading = r#"\.(?:dynamic|dynamic_or|fixed|template|expression|computed|raw)\(\s*"(\w+)""#;
    let reading = Regex::new(reading).unwrap();
    let mut sources = files(&root().join("actors/nodes"), "rs");
    // Files cannot name this node.
    sources.retain(|(file, _)| !file.ends_with("rust_tool_call.rs"));
    for (file, code) in sources {
        for (_, [name]) in reading.captures_iter(&code).map(|found| found.extract()) {
            assert!(names.contains(name), "add {name} of {} to options.json", file.display());
        }
    }
}

#[tokio::test]
async fn the_loader_agrees_with_each_options_type_words_and_default() {
    let schema = schema().await;
    let mut disagreements = Vec::new();
    let listed = Regex::new(r"must be one of (.*), got").unwrap();
    for option in options_in(&schema) {
        let validator = jsonschema::validator_for(option.schema).unwrap();
        let mut disagrees = |value: &Value, why: String| {
            disagreements.push(format!("{} {:?} = {value}: {why}", option.node_type, option.path));
        };
        assert!(validator.is_valid(&json!("${payload.it}")) && validator.is_valid(&Value::Null));

        let samples = [json!(true), json!(2), json!(2.5)];
        let stated = option.words().iter().chain(option.schema.get("default"));
        for value in stated.chain(samples.iter().filter(|it| validator.is_valid(it))) {
            let is_about_it = |it: &String| it.contains(" must be ") || it.contains("unknown ");
            for mistake in option.mistakes_with(value).into_iter().filter(is_about_it) {
                disagrees(value, mistake);
            }
        }

        // The loader reads a bare number or switch as text, where the schema asks for quotes.
        let is_text = option.schema["type"][0] == "string" && option.words().is_empty();
        let needs_a_file = matches!(option.path[..], ["agents", _, "file" | "workflow"]);
        let others = [json!("nonsense"), json!(["a"]), json!({ "a": "b" })];
        for value in others.iter().chain(samples.iter().filter(|_| !is_text)) {
            if !validator.is_valid(value) && !needs_a_file && option.mistakes_with(value).is_empty()
            {
                disagrees(value, "only the loader takes it".into());
            }
        }

        let mistakes = option.mistakes_with(&json!("nonsense")).concat();
        let words = listed.captures(&mistakes).map_or("", |it| it.get(1).unwrap().as_str());
        for word in words.split(", ").filter(|it| !it.is_empty()).map(Value::from) {
            if !option.words().contains(&word) {
                disagrees(&word, "the schema does not offer it".into());
            }
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

#[tokio::test]
async fn the_defaults_are_those_of_the_manual() {
    let schema = schema().await;
    let mut compared = 0;
    for option in options_in(&schema).iter().filter(|option| option.path.len() == 1) {
        let page = format!("docs/nodes/{}.md", option.node_type.to_lowercase().replace('_', "-"));
        let page = std::fs::read_to_string(root().join(page)).unwrap();
        let row = Regex::new(&format!(r"\n\| `{}` \| `?([\w.]+)`? \|", option.name())).unwrap();
        if let Some((row, default)) = row.captures(&page).zip(option.schema.get("default"))
            && row[0].ends_with("` |")
        {
            assert_eq!(default.to_string().trim_matches('"'), &row[1], "{:?}", option.path);
            compared += 1;
        }
    }
    assert!(compared > 20, "{compared}");
}

#[tokio::test]
async fn every_workflow_of_the_examples_and_the_manual_fits_the_schema() {
    let schema = jsonschema::validator_for(&schema().await).unwrap();
    let folders = ["src/bin/callboard/commands/starter", "examples"].map(|it| root().join(it));
    let examples = folders.iter().flat_map(|it| ["yaml", "json"].map(|end| files(it, end)));
    let mut workflows = Vec::from_iter(examples.flatten());
    workflows.retain(|(file, _)| Loader::new().all_in_file(file).is_ok());
    let fence = Regex::new(r"(?s)```yaml\n(.*?)```").unwrap();
    let is_a_workflow = Regex::new(r"(?m)^(type|nodes|workflows|states|steps):").unwrap();
    for (page, text) in manual() {
        let snippets = fence.captures_iter(&text).map(|found| found[1].to_owned());
        workflows
            .extend(snippets.filter(|it| is_a_workflow.is_match(it)).map(|it| (page.clone(), it)));
    }
    assert!(workflows.len() > 40, "{}", workflows.len());
    for (file, text) in workflows {
        let workflow: Value = serde_saphyr::from_str(&text).unwrap();
        schema.validate(&workflow).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    }
}

#[tokio::test]
async fn the_schema_takes_other_spellings_and_refuses_typos() {
    let schema = jsonschema::validator_for(&schema().await).unwrap();
    let agent = |config| json!({ "x-anchors": 1, "type": "AGENT", "config": config });
    let rule = |rule| agent(json!({ "servers": { "shop": { "requireApproval": ["add", rule] } } }));
    for right in [
        rule(json!({ "tool": "refund", "when": "true", "editable": [] })),
        agent(json!({ "maxRounds": "5", "failureMode": "continue", "cache": "TRUE" })),
        agent(json!({ "budget": [{ "maxCost": "${env.MOST}", "per": "day" }, "${start.more}"] })),
    ] {
        assert!(schema.is_valid(&json!({ "workflows": { "w": right } })), "{right}");
    }
    for wrong in [
        rule(json!({ "tool": "refund", "editible": [] })),
        rule(json!({ "when": "true" })),
        agent(json!({ "maxRounds": "many" })),
        agent(json!({ "provider": "antropic" })),
        agent(json!({ "budget": [{ "maxCosts": 1 }] })),
        json!({ "type": "LLM_CALL", "config": { "promt": "" } }),
        json!({ "type": "LLM_CALL", "prompt": "" }),
        json!({ "nodes": [{ "nodeId": "n", "type": "LLM" }] }),
        json!({ "nodes": [], "edges": [{ "from": "a", "to": "b" }] }),
    ] {
        assert!(!schema.is_valid(&wrong), "{wrong}");
    }
}
