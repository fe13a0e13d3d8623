//! The keys that a file of servers spells out, as such files often do.

use serde_json::{Map, Value};

use crate::digest;
use crate::secret::{
    REFERENCE_PREFIX, SHORTEST_MASKED_IN_DATA, Secret, hints_at_a_key, keys_in_query,
    may_hold_a_key, names_a_credential, passwords_in, spells_out_a_credential,
};

/// Starts the names of a node's secrets that are to be masked in all that its servers say. One
/// server may well read the file that has another's key.
pub(crate) const FILE_KEY_PREFIX: &str = "file.";
const MAY_HOLD_KEYS: [&str; 4] = ["url", "args", "env", "headers"];

/// The keys in the `options` of `server`, each with a name. Those that a workflow could not spell out
/// give way to references.
pub(crate) fn take_keys(server: &str, options: &mut Map<String, Value>) -> Vec<(String, Secret)> {
    let server = digest::short(&[server]);
    let mut keys: Vec<(String, Secret)> = Vec::new();
    for (option, value) in
        options.iter_mut().filter(|(option, _)| MAY_HOLD_KEYS.contains(&option.as_str()))
    {
        let found = keys_in(option, value);
        keys.extend(found.map(|key| (format!("{FILE_KEY_PREFIX}{server}"), key.into())));

        let mut refer = |name: String, value: &mut Value| {
            if let Some(text) = value.as_str().filter(|text| !text.contains("${")) {
                keys.push((name.clone(), text.into()));
                *value = format!("{REFERENCE_PREFIX}{name}").into();
            }
        };
        if let Value::Object(map) = value {
            for (name, value) in map.iter_mut().filter(|(name, _)| names_a_credential(name)) {
                refer(digest::short(&[&server, option, name]), value);
            }
        } else if spells_out_a_credential(text_of(value)) {
            refer(digest::short(&[&server, option]), value);
        }
    }
    keys
}

/// Those of `options` that seem to spell out a key.
pub(crate) fn options_with_keys(options: &Map<String, Value>) -> impl Iterator<Item = &str> {
    MAY_HOLD_KEYS.into_iter().filter(|option| {
        let mut keys = options.get(*option).into_iter().flat_map(|value| keys_in(option, value));
        keys.any(|key| !key.starts_with(REFERENCE_PREFIX))
    })
}

fn keys_in<'a>(option: &str, value: &'a Value) -> impl Iterator<Item = &'a str> + use<'a> {
    let found = match (option, value) {
        ("url", Value::String(url)) => in_url(url),
        ("args", Value::Array(args)) => in_arguments(args),
        ("env" | "headers", Value::Object(map)) => {
            map.iter().flat_map(|(name, value)| in_entry(name, text_of(value))).collect()
        }
        _ => Vec::new(),
    };
    found.into_iter().filter(|key| key.len() >= SHORTEST_MASKED_IN_DATA && !key.contains("${"))
}

fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn in_entry<'a>(name: &str, value: &'a str) -> Vec<&'a str> {
    let value = value.trim();
    passwords_in(value).chain(may_hold_a_key(name, value).then_some(value)).collect()
}

fn in_url(url: &str) -> Vec<&str> {
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    let in_path = address.split('/').filter(|segment| is_a_bare_token(segment));
    passwords_in(address).chain(keys_in_query(query)).chain(in_path).collect()
}

fn in_arguments(args: &[Value]) -> Vec<&str> {
    let mut found = Vec::new();
    let mut flag = "";
    for arg in args.iter().map(text_of) {
        // As in `--key=VALUE`, docker's `-e KEY=VALUE` or `--header "Authorization: VALUE"`.
        let named = arg.split_once(['=', ':']).filter(|(name, _)| hints_at_a_key(name));
        let follows_its_name = hints_at_a_key(flag) && !arg.starts_with('-');
        found.extend(named.map(|(_, value)| value.trim()));
        found.extend((follows_its_name || is_a_bare_token(arg)).then_some(arg));
        found.extend(if arg.contains("://") { in_url(arg) } else { passwords_in(arg).collect() });
        flag = if arg.starts_with('-') && !arg.contains('=') { arg } else { "" };
    }
    found.dedup();
    found
}

/// The names of packages, hosts and files can look random too.
fn is_a_bare_token(word: &str) -> bool {
    !word.starts_with('-') && !word.contains(['/', '\\', '@', '.', ' ']) && may_hold_a_key("", word)
}
