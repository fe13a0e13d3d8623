//! Other programs' variables, such as `${env:NAME}`, as placeholders.

use std::path::{MAIN_SEPARATOR_STR, Path};

use serde_json::{Map, Value};

use crate::secret::REFERENCE_PREFIX;

const HOME: &str = if cfg!(windows) { "${env.USERPROFILE}" } else { "${env.HOME}" };
/// An editor keeps its file in such a folder of the workspace.
const EDITOR_FOLDERS: [&str; 5] = [".cursor", ".gemini", ".kiro", ".roo", ".vscode"];

/// Where an entry is written.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    /// Among an agent's `servers`, where our own placeholders and options hold too.
    Workflow,
    File {
        workspace: &'a Path,
        /// Whether `$NAME` is a variable. It is in Gemini CLI's `settings.json` alone.
        has_bare_variables: bool,
    },
}

impl<'a> Source<'a> {
    pub(crate) fn of_file(path: &'a Path) -> Self {
        let folder = path.parent().unwrap_or(path);
        let is_an_editors = EDITOR_FOLDERS.iter().any(|name| folder.ends_with(name));
        Self::File {
            workspace: folder.parent().filter(|_| is_an_editors).unwrap_or(folder),
            has_bare_variables: path.ends_with("settings.json"),
        }
    }

    /// The value of the option `key`, with placeholders in its texts.
    pub(super) fn translate(self, key: &str, value: &Value) -> Result<Value, String> {
        Ok(match value {
            Value::String(text) => self.text(text).map_err(|why| format!("{key}: {why}"))?.into(),
            Value::Number(number) if matches!(self, Self::File { .. }) => number.to_string().into(),
            Value::Array(items) => {
                items.iter().map(|item| self.translate(key, item)).collect::<Result<_, _>>()?
            }
            Value::Object(map) => {
                let set = map.iter().filter(|(_, value)| !value.is_null());
                let set = set.map(|(name, value)| Ok((name.clone(), self.translate(key, value)?)));
                set.collect::<Result<Map<_, _>, String>>()?.into()
            }
            other => other.clone(),
        })
    }

    fn text(self, mut rest: &str) -> Result<String, String> {
        let mut text = String::new();
        while let Some((before, after)) = rest.split_once('$') {
            let (translated, after) = self.after_a_dollar(after)?;
            text.extend([before, &translated]);
            rest = after;
        }
        Ok(text + rest)
    }

    /// What the `$` before `text` begins, and the text after that.
    fn after_a_dollar(self, text: &str) -> Result<(String, &str), String> {
        if let Some(rest) = text.strip_prefix("${") {
            return Ok(("$${".into(), rest));
        }
        let Some(inside) = text.strip_prefix('{') else {
            let (name, rest) = text.split_at(text.find(|c| !is_in_a_name(c)).unwrap_or(text.len()));
            return Ok(match self {
                Self::File { has_bare_variables: true, .. } if is_a_name(name) => {
                    (format!("${{env.{name}}}"), rest)
                }
                _ => ("$".into(), text),
            });
        };
        if let Some((variable, rest)) = inside.split_once('}')
            && let Some(placeholder) = self.placeholder(variable)?
        {
            return Ok((placeholder, rest));
        }
        // In a file it is plain text, such as part of a shell's script.
        Ok((if matches!(self, Self::Workflow) { "${" } else { "$${" }.into(), inside))
    }

    /// `None` for what is no variable of another program.
    fn placeholder(self, variable: &str) -> Result<Option<String>, String> {
        let workspace = match self {
            Self::File { workspace, .. } => Some(workspace),
            Self::Workflow => None,
        };
        let name = variable.split(":-").next().unwrap_or_default();
        Ok(Some(match (name.split_once(':'), name, workspace) {
            (Some(("env", _)), ..) => format!("${{{}}}", variable.replacen(':', ".", 1)),
            // Nobody is there to be prompted.
            (Some(("input", id)), ..) => format!("${{{REFERENCE_PREFIX}{id}}}"),
            (Some(("command" | "config" | "workspaceFolder", _)), ..) => {
                return Err(format!("${{{name}}} is known only to an editor"));
            }
            (_, "userHome", _) => HOME.into(),
            (_, "pathSeparator" | "/", _) => MAIN_SEPARATOR_STR.into(),
            (_, "workspaceFolder", _) => literal(workspace.unwrap_or(Path::new("."))),
            (_, "workspaceFolderBasename", Some(folder)) => {
                literal(Path::new(folder.file_name().unwrap_or_default()))
            }
            // In a workflow, a name in lower case is one of our own, such as `payload`.
            _ if is_a_name(name) && (workspace.is_some() || !name.contains(char::is_lowercase)) => {
                format!("${{env.{variable}}}")
            }
            _ => return Ok(None),
        }))
    }
}

/// The translated `folder` of a server whose file belongs to `workspace`.
pub(super) fn within(workspace: &Path, folder: &str) -> String {
    match folder {
        "" => literal(workspace),
        _ if folder.starts_with("${") => folder.into(),
        _ => Path::new(&literal(workspace)).join(folder).display().to_string(),
    }
}

fn literal(path: &Path) -> String {
    path.display().to_string().replace("${", "$${")
}

fn is_in_a_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn is_a_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_in_a_name)
}
