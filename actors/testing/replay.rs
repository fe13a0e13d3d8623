//! What a replay has found.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Map, Value};

use super::{Difference, Replayed, differences};
use crate::report::{RunReport, RunStatus, StepKind};
use crate::usage::Usage;
use crate::workflow::Document;

/// What [`Runtime::replay`](crate::Runtime::replay) has found.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Replay {
    /// Whether it came to its end with the calls that the run made, and did not fail unless the run
    /// had failed too.
    pub same: bool,
    /// All that differs, also what [`same`](Replay::same) leaves aside, such as a model's words.
    pub differences: Vec<Difference>,
    /// How many model calls were taken from the run, or from its script.
    pub reused_model_calls: u64,
    /// The model calls that were made anew. They are all that the replay has cost.
    pub spent: Usage,
    /// The replay's own report. Its usage counts the reused calls too, as its budget did.
    pub report: RunReport,
    /// The run's report.
    pub original: RunReport,
    #[serde(skip)]
    workflow_file: Option<PathBuf>,
    #[serde(skip)]
    test: Map<String, Value>,
}

impl Replay {
    pub(crate) fn new(replayed: Replayed<'_>) -> Self {
        let differences = differences::between(&replayed.run, &replayed.replay);
        let test = replayed.test();
        let Replayed { run, replay, workflow, substitutes, .. } = replayed;
        let has_broken =
            run.report.status != RunStatus::Failure && replay.report.status != RunStatus::Success;
        let steps = replay.recording.steps.iter();
        let model_calls = steps.filter(|step| step.kind == StepKind::Model && step.sends > 0);
        let (reused, made): (Vec<_>, Vec<_>) = model_calls
            .partition(|step| step.reused || substitutes.model_of(&step.node_id).is_some());
        Self {
            same: replay.report.status.has_ended()
                && !has_broken
                && !differences.iter().any(Difference::is_of_calls),
            differences,
            reused_model_calls: reused.len() as u64,
            spent: made.iter().map(|step| step.usage).sum(),
            workflow_file: Some(workflow.file_name())
                .filter(|it| !it.is_empty())
                .map(PathBuf::from),
            report: replay.report,
            original: run.report,
            test,
        }
    }

    /// The file of the workflow that was replayed, by the path that it was loaded with. `None` for
    /// one that was built in Rust.
    pub fn workflow_file(&self) -> Option<&Path> {
        self.workflow_file.as_deref()
    }

    /// Writes the replay as a [`Test`](crate::Test): JSON if `path` ends in `.json`, and otherwise YAML.
    ///
    /// The test expects the replay's calls and questions, and success. So that of a failed run fails
    /// until the workflow is mended.
    ///
    /// # Errors
    ///
    /// If the file is there already, or cannot be written.
    pub fn save_test(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = path.as_ref();
        let folder =
            path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        let mut test = Map::new();
        if let Some(file) = &self.workflow_file {
            let file = file.canonicalize().or_else(|_| std::path::absolute(file))?;
            let from_test = pathdiff::diff_paths(&file, folder.canonicalize()?).unwrap_or(file);
            test.insert("workflow".into(), from_test.to_string_lossy().into());
        }
        test.extend(self.test.clone());
        let RunReport { run_id, status, .. } = &self.original;
        let comment = format!("Saved from run {run_id}, whose status was {status}.");
        let text = Document::from_value(&path.to_string_lossy(), test.into()).to_text(&comment);
        File::create_new(path)?.write_all(text.as_bytes())
    }
}
