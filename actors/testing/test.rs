//! A test: a workflow, its input, a script, and what must come of them.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Expect;
use crate::actors::error::LoadError;
use crate::actors::host::parse;
use crate::actors::script::Script;
use crate::actors::workflow::{Loader, Workflow};
use crate::expr::Variables;
use crate::message::Payload;
use crate::settings::Settings;
use crate::workflow::{Document, Fault, Place, read_text};

/// One run of a workflow under a [`Script`], and what is [expected](Expect) of it.
/// [`Runtime::test`](crate::Runtime::test) runs it.
///
/// It calls no real tool unless its script [says so](crate::ScriptBuilder::real_tools).
#[derive(Clone, Debug)]
#[must_use]
pub struct Test {
    subject: Subject,
    pub(crate) start: Start,
    pub(crate) script: Script,
    pub(crate) expect: Expect,
}

#[derive(Clone, Debug)]
enum Subject {
    Loaded(Workflow),
    /// With no loader, the runtime's is used.
    File {
        path: PathBuf,
        id: Option<String>,
        loader: Option<Box<Loader>>,
    },
    /// The test's file names no workflow.
    Missing(Fault),
}

/// What a run starts with.
#[derive(Clone, Debug, Default)]
pub(crate) struct Start {
    pub input: Payload,
    pub caller: String,
    pub variables: Variables,
    /// For a workflow that reads `${context.runId}`.
    pub run_id: Option<String>,
    /// These two decide how often a batch's row asks a model that fails.
    pub is_in_a_batch: bool,
    pub model_retries: u32,
}

impl Test {
    /// A test that expects the run to succeed, and so far nothing else.
    pub fn new(workflow: &Workflow, input: impl Into<Payload>, script: Script) -> Self {
        Self {
            subject: Subject::Loaded(workflow.clone()),
            start: Start { input: input.into(), ..Start::default() },
            script: script.without_implied_real_tools(),
            expect: Expect::default(),
        }
    }

    /// Reads a script that also has `workflow`, `input` and `expect`. The runtime that runs it loads
    /// the workflow.
    ///
    /// # Errors
    ///
    /// If the file cannot be read or has mistakes. The error lists them all, with their lines.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        Self::load(path.as_ref(), &Settings::default(), None)
    }

    /// Whether the file is meant as a test: it is called `NAME.test.yaml` or the like, or has
    /// `workflow` or `expect` at its top. It may still have mistakes.
    pub fn is_in_file(path: impl AsRef<Path>) -> bool {
        let path = path.as_ref();
        if path.with_extension("").extension().is_some_and(|it| it == "test") {
            return true;
        }
        let Ok(text) = read_text(path, &allowing_for_files(&Settings::default())) else {
            return false;
        };
        let keys = ["workflow", "expect"];
        let starts_a_line = |key: &str| {
            let (in_yaml, in_json) = (format!("{key}:"), format!("\"{key}\":"));
            text.lines().any(|line| line.starts_with(&in_yaml) || line.trim().starts_with(&in_json))
        };
        match Document::parse(&path.display().to_string(), &text) {
            Ok(document) => keys.iter().any(|key| document.value().get(key).is_some()),
            Err(_) => keys.into_iter().any(starts_a_line),
        }
    }

    /// What must come of the run, in place of what was expected so far.
    pub fn expect(mut self, expect: Expect) -> Self {
        self.expect = expect;
        self
    }

    /// Tests this workflow, and not the one that the file names.
    pub fn workflow(mut self, workflow: &Workflow) -> Self {
        self.subject = Subject::Loaded(workflow.clone());
        self
    }

    /// As [`RunOptions::caller`](crate::RunOptions::caller).
    pub fn caller(mut self, name: impl Into<String>) -> Self {
        self.start.caller = name.into();
        self
    }

    /// What `${env.NAME}` reads during the run.
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.start.variables.insert(name.into(), Some(value.into()));
        self
    }

    /// Has the workflow's own models reply. Tools and people stay as the script has them.
    pub fn real_models(mut self) -> Self {
        self.script = self.script.without_replies();
        self
    }

    /// As [`Test::real_models`], for the node with this id alone.
    pub fn real_model(mut self, node: &str) -> Self {
        self.script = self.script.with_real_model(node);
        self
    }

    pub(crate) fn load_workflow(&self, usual: &Loader) -> Result<Workflow, LoadError> {
        match &self.subject {
            Subject::Loaded(workflow) => Ok(workflow.clone()),
            Subject::File { path, id, loader } => {
                let loader = loader.as_deref().unwrap_or(usual).clone();
                id.iter().fold(loader, Loader::workflow).file(path)
            }
            Subject::Missing(fault) => Err(fault.clone().into()),
        }
    }

    fn load(path: &Path, settings: &Settings, loader: Option<&Loader>) -> Result<Self, LoadError> {
        let text = read_text(path, &allowing_for_files(settings))?;
        let document = Document::parse(&path.display().to_string(), &text)?;
        let mut faults = Vec::new();
        let script = Script::read(&document, &mut faults);
        let expect = Expect::read(&document, &mut faults);

        let start = Start {
            input: document.value().get("input").cloned().unwrap_or(json!({})).into(),
            caller: read(&document, "caller", parse::text, &mut faults).unwrap_or_default(),
            variables: read(&document, "variables", variables, &mut faults).unwrap_or_default(),
            run_id: read(&document, "runId", parse::text, &mut faults),
            is_in_a_batch: read(&document, "batch", parse::boolean, &mut faults) == Some(true),
            model_retries: read(&document, "modelRetries", parse::zero_or_more, &mut faults)
                .unwrap_or_default(),
        };
        let file = read(&document, "workflow", parse::text, &mut faults);
        let id = read(&document, "workflowId", parse::text, &mut faults);
        let subject =
            match file {
                Some(file) => {
                    let loader = loader.cloned().map(Box::new);
                    Subject::File { path: path.parent().unwrap_or(path).join(file), id, loader }
                }
                None => Subject::Missing(document.fault(
                    &Place::default(),
                    "a test needs workflow: the path from it to the file",
                )),
            };
        LoadError::check(faults)?;
        Ok(Self { subject, start, script: script.without_implied_real_tools(), expect })
    }
}

impl Loader {
    /// As [`Test::from_file`], for a test whose workflow this loader is to load.
    ///
    /// # Errors
    ///
    /// As [`Test::from_file`].
    pub fn test(&self, path: impl AsRef<Path>) -> Result<Test, LoadError> {
        Test::load(path.as_ref(), &self.shared_settings(), Some(self))
    }
}

/// A test holds its input, with any files that were attached, and so may be as large as a payload.
fn allowing_for_files(settings: &Settings) -> Settings {
    let mut settings = settings.clone();
    let limits = &mut settings.limits;
    limits.file_bytes = limits.file_bytes.saturating_add(limits.payload_bytes);
    settings
}

/// The value of `key`, unless it is missing or has a mistake, which goes to `faults`.
fn read<T>(
    document: &Document,
    key: &str,
    parse: parse::Parse<T>,
    faults: &mut Vec<Fault>,
) -> Option<T> {
    let place = Place::default().key(key);
    let value = document.at(&place).filter(|value| !value.is_null())?;
    parse(key, value).map_err(|why| faults.push(document.fault(&place, why))).ok()
}

/// `null` is a variable that is not set.
fn variables(key: &str, variables: &Value) -> Result<Variables, String> {
    let read = |(name, value): (String, Value)| {
        let value = (!value.is_null()).then(|| parse::text(&name, &value)).transpose()?;
        Ok((name, value))
    };
    parse::map(key, variables)?.into_iter().map(read).collect()
}
