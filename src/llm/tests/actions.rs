use super::*;

const MIXED: &str = "a < b <agent_action>\n{\"tool\":\"find\",\"arguments\":{\"q\":\"é\"}}\n</agent_action>\
    é<agent_action>not json</agent_action><agent_action>{\"tool\":\"t\",\"id\":\"x\"}</agent_action>\
    <agent_action>{\"tool\":\"t\",\"id\":\"x\"}</agent_action> <agent_action>{\"tool\":";
const SHOWN: &str = "a < b é<agent_action>not json</agent_action> <agent_action>{\"tool\":";

#[test]
fn blocks_become_actions_with_ids_of_their_own() {
    let (text, actions) = extract_actions(MIXED);
    assert_eq!(text, SHOWN);
    let [find, first, second] = &actions[..] else { panic!("{actions:?}") };
    assert_eq!((&*find.tool, &find.arguments), ("find", &json!({ "q": "é" })));
    assert_eq!((&*first.id, &first.arguments), ("x", &json!({})));
    assert!(!find.id.is_empty() && second.id != "x" && second.id != find.id);
    assert_eq!(extract_actions(MIXED).1, actions);
}

#[test]
fn a_block_of_any_other_shape_stays_text() {
    for inside in ["", "[1]", r#"{"name":"t"}"#, r#"{"tool":7}"#, r#"{"tool":"t","arguments":"x"}"#]
    {
        let reply = format!("<agent_action>{inside}</agent_action>");
        assert_eq!(extract_actions(&reply), (reply.as_str().into(), vec![]));
    }
}

#[test]
fn the_filter_hides_the_same_blocks_in_pieces_of_any_size() {
    let chars: Vec<char> = MIXED.chars().collect();
    for size in 1..chars.len() {
        let mut filter = ActionFilter::default();
        let mut shown = String::new();
        chars.chunks(size).for_each(|piece| filter.push(&String::from_iter(piece), &mut shown));
        filter.finish(&mut shown);
        assert_eq!(shown, SHOWN, "pieces of {size}");
    }
}

#[test]
fn the_filter_holds_back_only_what_may_be_a_tag() {
    let mut filter = ActionFilter::default();
    let mut shown = String::new();
    filter.push("1 <b> 2 <age", &mut shown);
    assert_eq!(shown, "1 <b> 2 ");
    filter.push("d", &mut shown);
    assert_eq!(shown, "1 <b> 2 <aged");
}
