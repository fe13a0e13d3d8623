//! Seeded random tests of what must hold for any input.

use fastrand::Rng;
use serde_json::json;

use super::fixture::Fixture;
use super::{Expression, JsonTemplate, Missing, Template};

const PIECES: &str = "${ $${ } { $ payload payload.s payload.items metadata nodes env decrypted: \
    json . ?. [ ] ( ) ' \" : :- :int , ? ?: + - * / % ! == < && or matches .?[ .![ .^[ .$[ #this \
    #root # 0 1 -1 9223372036854775807 1e308 2.5 null true é 😀 \0 \n .size() .substring( .split( \
    .charAt( .get( .indexOf( .abs() 'é' ''";

const SAMPLES: [&str; 6] = [
    "Hi ${payload.items[0].id:int:-1} $${x} ${ metadata['input.decision'] } ${nodes.ask.v2}",
    "payload.items.?[#this['state'] == 'ok'].![{k: id * 2, s: 'é' + state}].$[k > 1]",
    "payload.n % 2 == 1 ? payload.s.substring(2, 5).toUpperCase() : payload['k'] ?: -2.5e3",
    "payload.s.trim().split('l')[0].indexOf('é', 1) / (payload.n - 6) + payload.s[2]",
    "not (payload.digits matches '[0-9]+') or {1, {2}}.contains(nodes['my-id'].get(1))",
    "payload.call.?[value != null].keySet().size().max(payload?.x.abs()).intValue()",
];

fn piece(rng: &mut Rng) -> &'static str {
    rng.choice(PIECES.split(' ').collect::<Vec<_>>()).unwrap()
}

fn noise(rng: &mut Rng) -> String {
    (0..rng.usize(..10)).map(|_| piece(rng)).collect()
}

fn mutated(rng: &mut Rng) -> String {
    let mut chars: Vec<char> = rng.choice(SAMPLES).unwrap().chars().collect();
    for _ in 0..rng.usize(1..3) {
        let start = rng.usize(..=chars.len());
        let end = (start + rng.usize(..4)).min(chars.len());
        chars.splice(start..end, if rng.bool() { piece(rng) } else { "" }.chars());
    }
    chars.into_iter().collect()
}

#[test]
fn no_input_panics() {
    let mut rng = Rng::with_seed(1);
    let scope = Fixture::new();
    let mut rendered = 0;
    let mut evaluated = 0;
    for round in 0..10_000 {
        let text = if round % 2 == 0 { noise(&mut rng) } else { mutated(&mut rng) };
        for template in [Template::parse(&text), Template::parse_open(&text)].iter().flatten() {
            rendered += usize::from(template.render(&scope).is_ok() && template.reads_message());
        }
        for parsed in [Expression::parse(&text), Expression::parse_open(&text)].iter().flatten() {
            evaluated += usize::from(parsed.eval(&scope).is_ok());
        }
    }
    assert!(rendered > 200 && evaluated > 200, "too few got far: {rendered} and {evaluated}");
}

#[test]
fn data_is_never_expanded_again() {
    let mut rng = Rng::with_seed(2);
    let template = Template::parse("<${payload.a}${payload.b}>").unwrap();
    let tree = JsonTemplate::parse(&json!({ "k": ["${payload}"] })).unwrap();
    let expression = Expression::parse("payload.a + payload.b").unwrap();
    for _ in 0..1_000 {
        let a = noise(&mut rng) + "$";
        let b = "{env.PATH}".to_owned() + &mutated(&mut rng);
        let payload = json!({ "a": a, "b": b, "c": "${decrypted:key}" });
        let scope = Fixture::with(payload.clone());
        assert_eq!(template.render(&scope).unwrap(), format!("<{a}{b}>"));
        assert_eq!(*tree.render(&scope, Missing::Fail).unwrap(), json!({ "k": [payload] }));
        assert_eq!(*expression.eval(&scope).unwrap(), a + &b);
    }
}

#[test]
fn escaping_makes_any_text_literal() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..2_000 {
        let text = noise(&mut rng);
        let template = Template::parse(&text.replace("${", "$${")).unwrap();
        assert_eq!(template.literal(), Some(text.as_str()));
    }
}

#[test]
fn parsed_forms_can_be_shared_between_threads() {
    let template = Template::parse("${payload.n}").unwrap();
    let expression = Expression::parse("payload.digits matches '4.'").unwrap();
    std::thread::scope(|threads| {
        threads.spawn(|| assert_eq!(template.render(&Fixture::new()).unwrap(), "7"));
        threads.spawn(|| assert!(expression.test(&Fixture::new()).unwrap()));
    });
}
