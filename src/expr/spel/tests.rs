use serde_json::json;

use super::*;
use crate::expr::fixture::Fixture;

fn eval(text: &str) -> Result<Value, ExprError> {
    Ok(Expression::parse(text)?.eval(&Fixture::new())?.into_owned())
}

/// Each line is an expression, ` => `, and its value as JSON.
fn assert_values(table: &str) {
    for (text, expected) in table.trim().lines().map(|line| line.split_once(" => ").unwrap()) {
        let value = eval(text).unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!(value, expected.parse::<Value>().unwrap(), "{text}");
    }
}

/// Each line is an expression, ` => `, and a part of its error.
fn assert_errors(table: &str) {
    for (text, expected) in table.trim().lines().map(|line| line.split_once(" => ").unwrap()) {
        let error = eval(text.trim()).expect_err(text).to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn access_and_literals() {
    assert_values(
        r#"
        payload.call.args => {"q": 1}
        payload.items[0].state + payload['s'][2] => "oké"
        metadata['input.decision'] => "approve"
        {start.q, context.workflowId, nodes.ask.content, nodes['my-id'][1]} => ["why", "w", "short", 20]
        {payload['no'], payload?.no, payload.nothing?.a.b, nodes.no?.a} => [null, null, null, null]
        {#root.payload.n, #this['payload'].n} => [7, 7]
        (#root).keySet() => ["payload", "metadata"]
        {'it''s', "a ""b""", '', 1L, 1.5e1, 2d, TRUE, null} => ["it's", "a \"b\"", "", 1, 15.0, 2.0, true, null]
        {k: {}, 'a b': {:}, n: payload.n} => {"k": [], "a b": {}, "n": 7}
        "#,
    );
}

#[test]
fn operators() {
    assert_values(
        r#"
        {1 + 2 * 3 - 4, (1 + 2) * 3, 7 / 2, -7 / 2, 7 / 2.0, -7 % 4, 8 div 2 mod 3} => [3, 9, 3, -3, 3.5, -3, 1]
        -9223372036854775808 => -9223372036854775808
        {1 == 1.0, {1, {k: 2}} == {1.0, {k: 2.0}}, 'a' == 1, {1} == {1, 2}} => [true, true, false, false]
        {'150' == 150, '1.50' == 1.5, '150' > 20, 20 < ' 150', '20' < '150'} => [true, true, true, true, true]
        {payload.n < 5, payload.n ge 7, 'a' lt 'b', '007' == 7, payload['id'] != null} => [false, true, true, true, false]
        {true || false && false, not true or true and !false} => [true, true]
        {false && payload.no, true || payload.no} => [false, true]
        payload.n == 0 ? 1 : payload.flag ? 2 : 3 => 2
        (payload.flag ? 9 : 1) * (false ? 3 : 2) / 10 => 1
        {payload['no'] ?: '' ?: 'x', 0 ?: 1} => ["x", 0]
        1 + 2 + 'n=' + payload.n + {1} + null => "3n=7[1]null"
        {'ab' matches 'a|ab', 'abc' matches 'b', '42'.matches(payload.digits)} => [true, false, true]
        "#,
    );
}

#[test]
fn methods() {
    assert_values(
        r#"
        payload.s.toLowerCase().trim() + payload.s.strip().toUpperCase() => "hélloHÉLLO"
        {payload.s.substring(2,6), payload.s.substring(7), payload.s.charAt(2)} => ["éllo", "", "é"]
        {payload.s.length(), payload.s.indexOf('l'), payload.s.indexOf('l', 4), payload.s.lastIndexOf('z')} => [7, 3, 4, -1]
        {'ab'.startsWith('a'), 'ab'.endsWith('a'), !'ab'.contains('x'), ' '.isBlank(), ' '.isEmpty()} => [true, false, true, true, false]
        {'É'.equalsIgnoreCase('é'), 'a'.equals('b'), 'a'.compareTo('b'), 'ab'.hashCode()} => [true, false, -1, 3105]
        {'/a/b/c', '/a/b', '/a//b/./c', '/a/x/../b/c'}.![isUnder('/a/b/')] => [true, true, true, true]
        {'/a/bc', '/a/b/../c', 'a/b/c', '/../a/b', '/a/b/c\..\..\d', '', '~/a/b'}.![isUnder('/a/b')] => [false, false, false, false, false, false, false]
        {'C:\a\b', 'C:\a/b', 'C:\a\..\b'}.![isUnder('C:\a')] => [true, true, false]
        {',a, b,,'.split(', ?'), 'ab'.split(''), ''.split(',')} => [["", "a", "b"], ["a", "b"], [""]]
        {{1, 2, 1}.lastIndexOf(1), {1, 2}.indexOf(2.0), {1}.contains(2), {5}.get(0), {}.isEmpty()} => [2, 1, false, 5, true]
        {payload.containsKey('n'), payload.containsValue(7), payload.get('no'), payload.call.size()} => [true, true, null, 1]
        {payload.getOrDefault('no', 1), payload.getOrDefault('n', 1), payload.call.args.values()} => [1, 7, [1]]
        {payload.x.intValue(), 2.doubleValue(), (-3).abs(), 1.max(2), 1.min(2), 1.toString()} => [2, 2.0, 3, 2, 1, "1"]
        {payload['no'].isPresent(), payload['no'].orElse(1), true.booleanValue()} => [false, 1, true]
        "#,
    );
}

#[test]
fn selection_and_projection() {
    assert_values(
        r#"
        payload.items.?[#this['state'] == 'ok'].size() => 2
        payload.items.?[state == 'ok'].![id * #root.payload.n] => [7, 21]
        {payload.items.^[state == 'ok'].id, payload.items.$[state == 'ok'].id, {1}.^[false]} => [1, 3, null]
        '' + {'150'}[0] + 1 => "1501"
        {{1, 2}, {3}}.![#this.![#this + 1]] => [[2, 3], [4]]
        {'a', 'bc'}.?[length() > 1] => ["bc"]
        {{a: 1, b: 2}.?[value > 1], {a: 1}.![key], {a: 1, b: 2}.^[true]} => [{"b": 2}, ["a"], {"a": 1}]
        payload['no']?.![id] => null
        "#,
    );
}

#[test]
fn parse_errors_give_the_column_and_the_reason() {
    assert_errors(
        r#"
        'é' + paylod.n => column 7: unknown root 'paylod' (did you mean 'payload'?)
        payload.s.toLowercase() => column 11: unknown method 'toLowercase' (did you mean 'toLowerCase'?)
        payload.s.substring() => takes 1 or 2 arguments, not 0
        1 + => column 4: expected a value, found the end
        (1 2) => column 4: expected `)`, found `2`
        'open => no closing quote
        99999999999999999999 => too large
        T(java.lang.Math).abs(1) => T(...), are not allowed
        new String('x') => 'new'
        @bean.run() => bean references
        payload.n = 1 => assignment
        env.HOME => cannot read 'env'
        #root.env => cannot read 'env'
        #thsi => did you mean 'this'
        nodes[payload.s] => a node's id
        ${payload.history} => templates are not for it
        payload.s == '${start.q}' => templates are not for it
        'axx' matches 'a)|(b' => invalid regular expression: unopened group
        #iterationCount => unknown variable '#iterationCount'
        'a' matches '(' => column 13: invalid regular expression: unclosed group
        "#,
    );
}

#[test]
fn evaluation_errors_say_what_failed() {
    assert_errors(
        r#"
        1 + payload.call.no.more => `1 + payload.call.no.more`: no value at payload.call.no
        payload?.no <= 100 => '<=' does not apply to null and a number
        {{start: 1}}.![start] => write #this.start for that, or #root.start
        payload['no']['k'] => no value at payload['no']['k']
        payload.Digits => no value at payload.Digits (did you mean 'digits'?)
        payload.call.arg.q => no value at payload.call.arg (did you mean 'args'?)
        nodes.no.content => no value at nodes.no
        payload.items[3] => index 3 is out of range for length 3
        payload.s.substring(3, 2) => index 2 is out of range
        {'150'}[0] + 1 => '+' has a number and text that spells one
        1 / 0 => division by zero
        1.5 % 0.0 => division by zero
        9223372036854775807 + 1 => overflow
        1e308 * 10 => overflow
        1e30.longValue() => overflow
        '' <= '200' => '<=' does not apply to a string and a string; only one is a number
        '200' > '1,500' => '>' does not apply to a string and a string; only one is a number
        'a' < 1 => '<' does not apply to a string and a number; the text is not a number
        1 ? 2 : 3 => expected true or false, found a number
        payload.n.trim() => a number has no method trim()
        payload.n.?[true] => expected a list or map
        "#,
    );
    assert!(Expression::parse("payload.n").unwrap().test(&Fixture::new()).is_err());
}

#[test]
fn open_expressions_read_variables() {
    let text = "user.age == json.user.age and {3}.?[#this == #user.age].size() == 1";
    assert!(Expression::parse_open(text).unwrap().test(&Fixture::new()).unwrap());
}

#[test]
fn evaluation_borrows_and_reads_single_fields() {
    let text = "payload.flag ? payload.items.^[id == 2].get('state') : 'x'";
    let expression = Expression::parse(text).unwrap();
    assert!(matches!(expression.eval(&Fixture::new()), Ok(Cow::Borrowed(_))));
    let sum = Expression::parse("payload.a + payload['b']").unwrap();
    assert_eq!(*sum.eval(&Fixture::fields_only()).unwrap(), 2);
}

#[test]
fn an_expression_tells_what_it_reads() {
    let scope = Fixture::new();
    let expression = Expression::parse("nodes.ask.content + nodes['my-id'][0]").unwrap();
    assert_eq!(expression.node_ids().collect::<Vec<_>>(), ["ask", "my-id"]);
    assert_eq!(expression.payload_field(&scope), None);
    let expression = Expression::parse("start['history']").unwrap();
    assert_eq!(expression.payload_field(&scope), Some((scope.start(), "history")));
}

#[test]
fn the_deepest_and_longest_expressions_fit_a_small_stack() {
    let check = || {
        for (open, close) in [
            ("(", ")"),
            ("{", "}"),
            ("{k:", "}"),
            ("-", ""),
            ("0.max(", ")"),
            ("{0}[", "]"),
            ("true?", ":1"),
            ("{0}.![", "][0]"),
            ("{k:0}.![", "][0]"),
            ("{k:0}.![", "][0]+0?:0"),
        ] {
            let nested = |depth| eval(&format!("{}0{}", open.repeat(depth), close.repeat(depth)));
            nested(128).unwrap_or_else(|error| panic!("{open}: {error}"));
            assert!(nested(129).unwrap_err().to_string().contains("limit of 128"), "{open}");
        }
        assert_eq!(eval(&format!("1{}", "+1".repeat(4_999))).unwrap(), 5_000);
        assert_eq!(eval(&format!("'a'{}", ".trim()".repeat(1_400))).unwrap(), "a");
        assert_eq!(eval(&format!("{}1", "false?0:".repeat(1_200))).unwrap(), 1);
        let wrapped = eval(&format!("{{1}}{}", ".![{#this}]".repeat(900)));
        assert!(wrapped.unwrap_err().to_string().contains("limit of 128"));
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(check).unwrap().join().unwrap();
    assert!(matches!(eval(&"1".repeat(10_001)), Err(ExprError::TooLong(10_000))));
}

#[test]
fn runaway_work_is_stopped_and_linear_work_is_not() {
    let scope = Fixture::with(json!({ "list": vec![1; 2_000], "text": "a".repeat(100_000) }));
    let run = |text: &str| {
        let meter = Meter::new(100_000, 4);
        Expression::parse(text).unwrap().eval_within(&scope, &meter).map(Cow::into_owned)
    };
    for text in [
        "payload.list.![payload.list.?[false]]",
        "payload.list.?[payload.list == payload.list]",
        "payload.list.?[payload.text.contains('b')]",
        "payload.text matches '(.{40}){40}'",
        &format!("payload.list.![payload?.{}]", "k".repeat(9_000)),
    ] {
        assert!(matches!(run(text), Err(Problem::TooManySteps(_))), "{text}");
    }
    for text in [
        "payload.list.![payload.list]",
        "payload.text.split('')",
        &format!("{{'a'}}{}", ".![#this + #this]".repeat(60)),
        &format!("{{1}}{}", ".![{#this, #this}]".repeat(60)),
    ] {
        assert!(matches!(run(text), Err(Problem::TooMuchMemory(_))), "{text}");
    }
    assert_eq!(run("payload.list.![#this * 2].?[#this > 1].size()").unwrap(), 2_000);
}
