//! From the paths on the command line to the workflows that are served.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use callboard::{Test, Workflow};

use super::ServeError;
use super::mcp::OWN_TOOLS;
use crate::exit::CliError;
use crate::setup::Setup;

pub type Workflows = BTreeMap<String, Workflow>;

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

pub fn load(paths: &[PathBuf], setup: &Setup) -> Result<Workflows, CliError> {
    let loader = setup.loader();
    let mut found = BTreeMap::new();
    for path in paths {
        for file in files_at(path, setup.args.script.as_deref())? {
            for workflow in loader.all_in_file(&file)? {
                let id = workflow.id().to_owned();
                if OWN_TOOLS.contains(&id.as_str()) {
                    return Err(ServeError::ReservedId(id, file).into());
                }
                if let Some((earlier, _)) = found.insert(id.clone(), (file.clone(), workflow)) {
                    return Err(ServeError::SharedId(id, earlier, file).into());
                }
            }
        }
    }
    Ok(found.into_iter().map(|(id, (_, workflow))| (id, workflow)).collect())
}

/// The id of the workflow behind `sendPrompt`: the one that is named, or the only one.
pub fn for_prompts(named: Option<String>, all: &Workflows) -> Result<Option<String>, ServeError> {
    match named {
        Some(id) if all.contains_key(&id) => Ok(Some(id)),
        Some(id) => Err(ServeError::UnknownPromptWorkflow(id)),
        None => Ok(all.keys().next().filter(|_| all.len() == 1).cloned()),
    }
}

fn files_at(path: &Path, script: Option<&Path>) -> Result<Vec<PathBuf>, ServeError> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = fs::read_dir(path)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
    let mut files = entries.map_err(|error| ServeError::Folder(path.into(), error))?;
    let script = script.and_then(|script| script.canonicalize().ok());
    files.retain(|file| may_be_a_workflow(file) && file.canonicalize().ok() != script);
    files.sort();
    if files.is_empty() { Err(ServeError::EmptyFolder(path.into())) } else { Ok(files) }
}

/// Hidden files, scripts (`script.yaml`, `NAME.script.yaml`), tests and lists of servers lie beside
/// workflows.
fn may_be_a_workflow(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let mut parts = name.rsplit('.');
    let has_extension = parts.next().is_some_and(|extension| EXTENSIONS.contains(&extension));
    let lists_servers = name == "mcp.json"
        && fs::read_to_string(file).is_ok_and(|text| text.contains("\"mcpServers\""));
    has_extension
        && parts.next() != Some("script")
        && !name.starts_with('.')
        && !lists_servers
        && file.is_file()
        && !Test::is_in_file(file)
}
