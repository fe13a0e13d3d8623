//! Reading an action's arguments, so that a run only has to fill in placeholders.

use log::Level;
use serde_json::{Value, json};

use super::pattern::refuse_jexl;
use super::{Channel, Op, Role, text_of, texts_of};
use crate::expr::{
    JsonTemplate, MAX_NESTING, SecretRef, Template, as_text, refuse_bare_reference, refuse_secrets,
};
use crate::secret::spells_out_a_credential;

/// Names that already have a meaning in placeholders and expressions, so no variable may take them.
const TAKEN_NAMES: [&str; 9] =
    ["result", "state", "json", "payload", "metadata", "start", "context", "nodes", "env"];

pub(super) const LITERAL_CREDENTIAL: &str =
    "a URL cannot hold a literal password or key: write ${env.NAME} in its place";

/// Parses an action's arguments. The caller has checked that the actor has this `method`.
pub(super) fn read_op(role: Role, method: &str, arguments: Option<&Value>) -> Result<Op, String> {
    let decoded = arguments.filter(|_| role == Role::Llm).and_then(|it| decode(method, it));
    let arguments = decoded.as_ref().or(arguments);
    let given = Arguments(arguments);
    if let Some(arguments) = arguments.filter(|_| !takes_a_secret(role, method, given)) {
        refuse_secrets("it", arguments)?;
    }
    let say = |channel| Ok::<_, String>(Op::Say(channel, template(given.message(role))?));
    Ok(match (role, method) {
        (Role::Node, _) => Op::Call(arguments.map(template).transpose()?),
        (Role::Application, _) => Op::Send(match arguments {
            Some(map @ Value::Object(_)) => template(map)?,
            _ => template(&json!(given.list()))?,
        }),
        (Role::Log, "add") => say(Channel::Log(Level::Info))?,
        (Role::Log, level) => say(Channel::Log(level.parse().unwrap_or(Level::Info)))?,
        (_, "print") => say(Channel::Out)?,
        (_, "error") => say(Channel::Error)?,
        (_, "sleep") => Op::Sleep(template(given.one()?)?),
        (_, "putJson") => read_put(arguments)?,
        (_, "getJson") => Op::Get(placeholder(given.one()?)?),
        (_, "hasJson") => Op::Has(placeholder(given.one()?)?),
        (_, "clearJson") => Op::Clear,
        (_, "setUrl") if given.one()?.as_str().is_some_and(spells_out_a_credential) => {
            return Err(LITERAL_CREDENTIAL.into());
        }
        (_, "setUrl") => {
            let url = text(given.one()?)?;
            refuse_bare_reference("the URL", &url)?;
            Op::SetUrl(url)
        }
        (_, "setToken") => {
            let reference = as_text(given.one()?);
            SecretRef::parse(&reference).map_err(|e| e.to_string())?;
            Op::SetToken(reference.into())
        }
        (_, "setTool") => match given.list() {
            names @ ([_] | [_, _]) => {
                Op::SetTool(names.iter().map(text).collect::<Result<_, _>>()?)
            }
            _ => return Err("it takes a tool's name, or [name, argument]".into()),
        },
        (_, "prompt") => Op::Prompt(template(given.one()?)?),
        (_, "status") => Op::Status,
        (_, "listTools") => Op::ListTools,
        (_, "createChild") => child_name(arguments).map(|_| Op::Nothing)?,
        _ => Op::Nothing,
    })
}

/// Reads text as an `LlmActor` does. This is done at load, so that what a placeholder puts in later
/// is never decoded.
fn decode(method: &str, arguments: &Value) -> Option<Value> {
    let written = arguments.as_str()?;
    Some(if method == "setTool" { texts_of(written).into() } else { text_of(written).into() })
}

fn takes_a_secret(role: Role, method: &str, given: Arguments<'_>) -> bool {
    match (role, method) {
        (Role::Llm, "setUrl" | "setToken") => true,
        // The application's actor may be an `LlmActor`, which looks the name up itself.
        (Role::Application, "setToken") => {
            matches!(given.one(), Ok(Value::String(name)) if !name.contains("${"))
        }
        _ => false,
    }
}

/// The name of the `LlmActor` that `loader.createChild` makes.
pub(super) fn child_name(arguments: Option<&Value>) -> Result<&str, String> {
    let [_, Value::String(name), Value::String(class)] = Arguments(arguments).list() else {
        return Err("it takes [parent, name, class]".into());
    };
    match class.rsplit('.').next() {
        Some("LlmActor") => Ok(name),
        _ => Err(format!("it can only make an LlmActor, not '{}'", class.escape_debug())),
    }
}

pub(super) fn check_variable(name: &str) -> Result<(), String> {
    let is_plain = |c: char| c.is_alphanumeric() || "_-".contains(c);
    if TAKEN_NAMES.contains(&name) {
        Err(format!("'{name}' already has a meaning in placeholders; choose another name"))
    } else if name.is_empty() || !name.chars().all(is_plain) {
        Err(format!("'{}' must be made of letters, digits, '_' and '-'", name.escape_debug()))
    } else {
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Arguments<'a>(Option<&'a Value>);

impl<'a> Arguments<'a> {
    fn list(self) -> &'a [Value] {
        match self.0 {
            Some(Value::Array(items)) => items,
            Some(one) => std::slice::from_ref(one),
            None => &[],
        }
    }

    fn one(self) -> Result<&'a Value, String> {
        match self.list() {
            [one] => Ok(one),
            others => Err(format!("it takes one argument, not {}", others.len())),
        }
    }

    /// What to print: the one argument, or its `message` or `data`, or else all of them.
    fn message(self, role: Role) -> &'a Value {
        static EMPTY: Value = Value::String(String::new());
        match self.list() {
            [] => &EMPTY,
            // A map with several keys is printed whole, so that nothing is lost. A log entry is the
            // exception: its other keys, such as its type, are not part of the message.
            [one @ Value::Object(map)] if map.len() > 1 && !matches!(role, Role::Log) => one,
            [one] => one.get("message").or_else(|| one.get("data")).unwrap_or(one),
            _ => self.0.unwrap_or(&EMPTY),
        }
    }
}

fn read_put(arguments: Option<&Value>) -> Result<Op, String> {
    let entries = arguments.and_then(Value::as_object).filter(|entries| entries.len() == 2);
    let entries = entries.and_then(|map| Some((map.get("path")?.as_str()?, map.get("value")?)));
    let (path, value) = entries.ok_or("it takes {path, value}")?;
    let keys: Vec<_> = path.strip_prefix("json.").unwrap_or(path).split('.').collect();
    if keys.len() > MAX_NESTING {
        return Err(format!("the path is deeper than the limit of {MAX_NESTING}"));
    }
    if keys.iter().any(|key| key.is_empty() || key.contains(['[', '$'])) {
        return Err("the path must be names with dots between them".into());
    }
    keys.iter().take(1).try_for_each(|name| check_variable(name))?;
    Ok(Op::Put(keys.into_iter().map(String::from).collect(), template(value)?))
}

pub(super) fn template(value: &Value) -> Result<JsonTemplate, String> {
    value.as_str().map(refuse_jexl).transpose()?;
    JsonTemplate::parse_open(value).map_err(|error| error.to_string())
}

fn text(value: &Value) -> Result<Template, String> {
    Template::parse_open(value.as_str().ok_or("it takes text")?).map_err(|error| error.to_string())
}

fn placeholder(path: &Value) -> Result<Template, String> {
    let path = path.get("path").unwrap_or(path).as_str().ok_or("it takes a path")?;
    Some(text(&format!("${{{path}}}").into())?)
        .filter(Template::is_lone)
        .ok_or("it takes a path".into())
}
