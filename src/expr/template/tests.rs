use serde_json::json;

use super::*;
use crate::expr::fixture::Fixture;

fn render(text: &str) -> Result<String, ExprError> {
    Ok(Template::parse(text)?.render(&Fixture::new())?.into_owned())
}

fn value(text: &str) -> Option<Value> {
    Template::parse(text).unwrap().value(&Fixture::new()).unwrap().map(Cow::into_owned)
}

#[test]
fn placeholders_are_filled_in() {
    for (text, expected) in [
        ("", ""),
        ("$5 {a} $${payload.n}", "$5 {a} ${payload.n}"),
        (r#"${'$'}${payload.n} ${"$"}{payload.n}"#, "$7 ${payload.n}"),
        ("${ payload.n }/${payload.x}/${payload.flag}", "7/2.5/true"),
        ("${payload.call}", r#"{"args":{"q":1}}"#),
        ("${payload.items[1].id} ${payload.items.2.id}", "2 3"),
        (r#"${payload['a.b']} ${payload[ "a.b" ]} ${payload.first name}"#, "dotted dotted Ada"),
        ("${metadata.input.decision} ${metadata.input.by}", "approve ops"),
        ("${metadata['input'].decision}", "shadowed"),
        ("${start.q} ${context.workflowId}", "why w"),
        ("${nodes.ask.content} ${nodes.ask.v2.content}", "short long"),
        ("${nodes['ask'].v2.content} ${nodes.my-id[1]} ${nodes.my-id.0}", "shadowed 20 10"),
        ("${env.CARGO_PKG_NAME}", "callboard"),
        ("${payload.no:-x}${payload.nothing :- y }${payload.n:-z}${payload.no:-}", "xy7"),
        ("${payload.no:-http://h:80/a} ${payload.no:-{}} ${payload.n:-{}}", "http://h:80/a {} 7"),
    ] {
        assert_eq!(render(text).unwrap(), expected, "{text}");
    }
}

#[test]
fn a_lone_placeholder_keeps_its_type_or_takes_its_cast() {
    for (text, expected) in [
        ("${payload.call.args}", Some(json!({ "q": 1 }))),
        (" ${payload.n}", Some(json!(" 7"))),
        ("${payload.no}", None),
        ("${payload.nothing:int}", None),
        ("${payload.digits:INT}", Some(json!(42))),
        ("${payload.digits:double}", Some(json!(42.0))),
        ("${payload.n:string}", Some(json!("7"))),
        ("${payload.no:bool:-True}", Some(json!(true))),
        ("${payload.no:-5.0:long}", Some(json!(5))),
    ] {
        assert_eq!(value(text), expected, "{text}");
    }
}

#[test]
fn mistakes_are_explained() {
    for (text, expected) in [
        ("${paylod.n}", "unknown root 'paylod' (did you mean 'payload'?)"),
        ("a ${payload.n", "'${payload.n': the closing '}' is missing"),
        ("${}", "a name is missing"),
        ("${payload..n}", "a name is missing"),
        ("${payload[x]}", "an index or a quoted key"),
        ("${payload.n + 1}", "not an expression"),
        ("${payload.a:-${payload.b}}", "do not nest"),
        ("${payload.n:itn}", "did you mean 'int'"),
        ("${payload.n:int:-x}", "the fallback is not a whole number"),
        ("${env}", "name one variable"),
        ("${nodes}", "name a node"),
        ("${decrypted:}", "key is missing"),
        (&format!("${{payload{}}}", ".a".repeat(200)), "limit of 128"),
        ("a ${payload.call.no}", "No value for ${payload.call.no}"),
        ("${payload.nothing}", "No value for ${payload.nothing}"),
        ("${start.Q}", "No value for ${start.Q} (did you mean 'q'?)"),
        ("${payload.items[0].State.x}", "(did you mean 'state'?)"),
        ("${payload.x:int}", "${payload.x} is not a whole number"),
        ("${decrypted:crm}", "is a secret"),
    ] {
        let error = render(text).unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
    let error = render("${env.CARGO_PKG_NAME:int}").unwrap_err().to_string();
    assert_eq!(error, "The value of ${env.CARGO_PKG_NAME} is not a whole number");
}

#[test]
fn open_templates_read_variables_and_leave_json_text_alone() {
    let text = "${result} ${json.user.age} ${result.a:-text} ${payload.n}";
    let template = Template::parse_open(text).unwrap();
    assert_eq!(template.render(&Fixture::new()).unwrap(), r#"{"a":1} 3 text 7"#);
}

#[test]
fn secrets_are_resolved_and_reported() {
    let mut secrets = Secrets::default();
    secrets.add_resolver(Box::new(|key| (key == "crm.key").then(|| "s3cret".into())));
    let mut used = Vec::new();
    let mut render =
        |text| Template::parse(text).unwrap().render_secret(&Fixture::new(), &secrets, &mut used);
    let text = "${decrypted:crm.key} ${env.CARGO_PKG_NAME} ${payload.n} ${decrypted:no:-none}";
    assert_eq!(render(text).unwrap(), "s3cret callboard 7 none");
    assert!(render("${decrypted:no}").unwrap_err().to_string().starts_with("Secret not found"));
    assert_eq!(used, ["s3cret".into(), "callboard".into()]);
}

#[test]
fn a_template_tells_what_it_reads() {
    let template = Template::parse("${nodes.ask.v2.content}${nodes['a.b'].c}${start.q}").unwrap();
    assert_eq!(template.node_ids().collect::<Vec<_>>(), ["ask.v2.content", "a.b"]);
    assert!(template.reads_message() && !template.is_lone());
    assert!(template.reads_only(&[Root::Nodes, Root::Start]));
    assert!(!Template::parse("${env.A}${decrypted:b}").unwrap().reads_message());
}

#[test]
fn rendering_borrows_and_reads_single_fields() {
    let template = Template::parse("${payload.s}").unwrap();
    assert!(matches!(template.render(&Fixture::new()), Ok(Cow::Borrowed(" Héllo "))));
    assert_eq!(template.render(&Fixture::fields_only()).unwrap(), "1");
}

#[test]
fn json_is_rendered_at_any_depth() {
    let tree = json!({ "a": [{ "n": "${payload.n}", "no": "${payload.no}" }], "b": ["$${x}"] });
    let tree = JsonTemplate::parse(&tree).unwrap();
    let scope = Fixture::new();
    assert_eq!((tree.constant(), tree.templates().len()), (None, 2));
    let rendered = tree.render(&scope, Missing::DropEntry).unwrap();
    assert_eq!(*rendered, json!({ "a": [{ "n": 7 }], "b": ["${x}"] }));
    assert!(matches!(tree.render(&scope, Missing::Fail), Err(ExprError::Missing { .. })));
    for tree in [json!(["${payload.no}"]), json!({ "a": "x${payload.no}" })] {
        assert!(JsonTemplate::parse(&tree).unwrap().render(&scope, Missing::DropEntry).is_err());
    }
}

#[test]
fn json_without_placeholders_is_one_constant_within_the_nesting_limit() {
    let nested = |depth| (0..depth).fold(json!("x"), |inner, _| json!([inner]));
    assert_eq!(JsonTemplate::parse_open(&nested(128)).unwrap().constant(), Some(&nested(128)));
    assert!(matches!(JsonTemplate::parse(&nested(129)), Err(ExprError::TooDeep)));
}
