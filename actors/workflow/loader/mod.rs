//! From a file to workflows, with every mistake reported at once.

mod check;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use super::overrides::Overrides;
use super::servers::ServerFile;
use super::sub_agents::Ancestor;
use super::{Stored, Workflow};
use crate::actors::effects::WorkflowNames;
use crate::actors::error::{LoadError, unprepared};
use crate::actors::host::{InMemoryParts, Node, NodeType, Options};
use crate::actors::machine::{Actions, ApplicationActors};
use crate::actors::nodes::built_in_types;
use crate::actors::script::Script;
use crate::expr::Variables;
use crate::llm::Provider;
use crate::settings::Settings;
use crate::workflow::{Document, Fault, Place, read_shape, read_text};

/// Loads workflows: with an application's own node types, other limits or another model.
#[derive(Clone)]
pub struct Loader {
    settings: Arc<Settings>,
    types: BTreeMap<String, NodeType>,
    actors: ApplicationActors,
    wanted: Option<String>,
    overrides: Overrides,
    state_folder: Option<PathBuf>,
}

/// Where a document came from.
#[derive(Default)]
pub(super) struct Origin {
    pub default_id: String,
    /// Stands for the workflow's identity when the document gives it no id.
    pub path: Option<String>,
    /// Where its relative paths start. Empty for the working directory.
    pub folder: PathBuf,
    pub in_memory: HashMap<String, InMemoryParts>,
    /// The names that a stored run was started under.
    pub names: Option<WorkflowNames>,
    /// The variables that a stored workflow was loaded with.
    pub settled: Variables,
    /// The files of servers that a stored workflow was loaded with, by node.
    pub server_files: BTreeMap<String, ServerFile>,
    /// The same for `attach`.
    pub attached: BTreeMap<String, Value>,
    /// For a sub-agent's file, the workflows that lead to it.
    pub ancestors: Vec<Ancestor>,
}

impl Default for Loader {
    fn default() -> Self {
        let settings = Arc::default();
        let overrides = Overrides::default();
        let types = built_in_types();
        let actors = ApplicationActors::new();
        Self { settings, types, actors, wanted: None, overrides, state_folder: None }
    }
}

impl Loader {
    /// A loader with the built-in node types and the default limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes `limits.file-bytes` and `limits.nodes` from `settings`.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.settings = Arc::new(settings);
        self
    }

    /// Adds a node type. `construct` reads the node's options, and gives `None` if one is wrong.
    /// It is called to check a node, to start it, and again after a panic.
    pub fn node_type<N: Node>(
        mut self,
        name: &str,
        construct: impl Fn(&mut Options<'_>) -> Option<N> + Send + Sync + 'static,
    ) -> Self {
        self.types.insert(name.to_uppercase(), NodeType::custom(construct));
        self
    }

    /// Adds an actor that state machines can name. A file's own nodes and children come first.
    pub fn actor(mut self, name: impl Into<String>, actions: Actions) -> Self {
        self.actors.insert(name.into(), actions);
        self
    }

    /// Picks one workflow of a bundle.
    pub fn workflow(mut self, id: impl Into<String>) -> Self {
        self.wanted = Some(id.into());
        self
    }

    /// Overrides the model of `node`, or of every model node. A node that changes provider loses
    /// its `apiKey`, `headers` and `baseUrl`, and one that changes model loses its `prices`.
    pub fn model(
        mut self,
        node: Option<&str>,
        provider: Provider,
        model: impl Into<String>,
    ) -> Self {
        self.overrides.add_model(node, provider, model.into());
        self
    }

    /// Overrides the `baseUrl` of the nodes that [`Loader::model`] names, or else of every model
    /// node. They lose their `apiKey` and `headers`.
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.overrides.base_url = Some(url.into());
        self
    }

    /// A file with no `workflowId` keeps its conversations under its path from `folder`, so that a
    /// project can move together with its state. [`Runtime::loader`](crate::Runtime::loader) sets this.
    pub fn state_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.state_folder = Some(folder.into());
        self
    }

    /// The file's one workflow, or the one that was picked.
    ///
    /// # Errors
    ///
    /// If the file cannot be read or has mistakes. The error lists them all, with their lines.
    /// It also fails on a bundle of several workflows, of which none was picked.
    pub fn file(&self, path: impl AsRef<Path>) -> Result<Workflow, LoadError> {
        let (document, origin) = self.read(path.as_ref())?;
        self.one(document, origin)
    }

    /// All the workflows of a file, or the one that was picked.
    ///
    /// # Errors
    ///
    /// If the file cannot be read or has mistakes. The error lists them all, with their lines.
    pub fn all_in_file(&self, path: impl AsRef<Path>) -> Result<Vec<Workflow>, LoadError> {
        let (document, origin) = self.read(path.as_ref())?;
        self.load(&Arc::new(document), &origin)
    }

    /// As [`Loader::file`], from text. `name` stands for the file in errors, and is the default id.
    ///
    /// # Errors
    ///
    /// As [`Loader::file`].
    pub fn text(&self, name: &str, text: &str) -> Result<Workflow, LoadError> {
        let origin = Origin { default_id: stem(Path::new(name)), ..Origin::default() };
        self.one(Document::parse(name, text)?, origin)
    }

    /// As [`Script::from_file`], under this loader's `limits.file-bytes`.
    ///
    /// # Errors
    ///
    /// As [`Script::from_file`].
    pub fn script(&self, path: impl AsRef<Path>) -> Result<Script, LoadError> {
        Script::load(path.as_ref(), &self.settings)
    }

    /// Every node type, with the names of its options.
    pub fn node_types(&self) -> Vec<(&str, Vec<&'static str>)> {
        self.types
            .iter()
            .map(|(name, node_type)| (name.as_str(), node_type.option_names()))
            .collect()
    }

    pub(super) fn sharing(settings: Arc<Settings>) -> Self {
        Self { settings, ..Self::default() }
    }

    pub(crate) fn shared_settings(&self) -> Arc<Settings> {
        self.settings.clone()
    }

    /// The loader for the sub-agent at `path`, which picks the workflow `wanted`.
    pub(super) fn for_sub_agent(&self, path: &str, wanted: Option<&str>) -> Self {
        let overrides = self.overrides.below(path);
        Self { wanted: wanted.map(String::from), overrides, ..self.clone() }
    }

    pub(super) fn file_below(
        &self,
        path: &Path,
        ancestors: Vec<Ancestor>,
    ) -> Result<Workflow, LoadError> {
        let (document, origin) = self.read(path)?;
        self.one(document, Origin { ancestors, ..origin })
    }

    /// Loads the workflow of a stored run. `prepared` is this process's own workflow with that id.
    pub(super) fn restore(
        &self,
        Stored {
            file,
            names,
            overrides,
            document,
            salt,
            settled,
            server_files,
            attached,
            sub_agents,
        }: Stored,
        prepared: Option<&Workflow>,
    ) -> Result<Workflow, LoadError> {
        let document = serde_json::from_str(&document).map_err(Stored::fault)?;
        let default_id = names.workflow.clone();
        let attach =
            || prepared.ok_or_else(|| unprepared(&default_id))?.in_memory_parts_for(&document);
        let mut in_memory: HashMap<_, InMemoryParts> =
            salt.map(|_| attach()).transpose().map_err(Stored::fault)?.unwrap_or_default();
        for (node, name, stored) in sub_agents {
            let mut own = prepared.into_iter().flat_map(Workflow::sub_agents);
            let own = own.find(|it| it.0 == node && it.1 == name).map(|(.., workflow)| workflow);
            let sub_agent = Arc::new(self.restore(stored, own)?);
            in_memory.entry(node).or_default().sub_agents.insert(name, sub_agent);
        }
        let loader = Self { wanted: Some(default_id.clone()), overrides, ..self.clone() };
        let origin = Origin {
            default_id,
            in_memory,
            names: Some(names),
            settled,
            server_files,
            attached,
            ..Origin::default()
        };
        loader.one(Document::from_value(&file, document), origin)
    }

    pub(super) fn one(&self, document: Document, origin: Origin) -> Result<Workflow, LoadError> {
        let document = Arc::new(document);
        match <[Workflow; 1]>::try_from(self.load(&document, &origin)?) {
            Ok([only]) => Ok(only),
            Err(several) => {
                let ids: Vec<_> = several.iter().map(Workflow::id).collect();
                let pick = format!("pick one workflow with --workflow: {}", ids.join(", "));
                Err(document.fault(&Place::default().key("workflows"), pick).into())
            }
        }
    }

    fn read(&self, path: &Path) -> Result<(Document, Origin), Fault> {
        let document =
            Document::parse(&path.display().to_string(), &read_text(path, &self.settings)?)?;
        let resolve = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
        let from_state = self.state_folder.as_deref().map(resolve);
        let from_state = from_state.and_then(|folder| pathdiff::diff_paths(resolve(path), folder));
        let place = from_state.unwrap_or_else(|| resolve(path)).display().to_string();
        let folder = path.parent().map(PathBuf::from).unwrap_or_default();
        Ok((
            document,
            Origin { default_id: stem(path), path: Some(place), folder, ..Origin::default() },
        ))
    }

    fn load(&self, document: &Arc<Document>, origin: &Origin) -> Result<Vec<Workflow>, LoadError> {
        document.warnings().iter().for_each(|warning| log::warn!("{warning}"));
        let top = Place::default();
        let mut faults = Vec::new();
        let file = read_shape(document, &origin.default_id, &self.settings, &mut faults);
        let unknown_nodes =
            self.overrides.unknown_nodes(file.workflows.iter().flat_map(|shape| &shape.nodes));
        faults.extend(unknown_nodes.into_iter().map(|stray| document.fault(&top, stray)));
        let ids = || file.workflows.iter().map(|shape| shape.id.as_str());
        if let Some(id) = self.wanted.as_deref().filter(|id| !ids().any(|known| known == *id)) {
            let known = ids().collect::<Vec<_>>().join(", ");
            faults
                .push(document.fault(&top, format!("there is no workflow '{id}', only: {known}")));
        }
        let mut workflows = Vec::new();
        for shape in file.workflows {
            let identity = match origin.path.as_ref().filter(|_| !shape.id_given) {
                Some(path) => json!({ "file": path, "workflow": shape.id }),
                None => json!([file.bundle_id, shape.id]),
            };
            let workflow = shape.id.clone();
            let bundle = file.bundle_id.clone();
            let names = WorkflowNames { workflow, bundle, conversations: identity.to_string() };
            let wanted = self.wanted.as_ref().is_none_or(|id| *id == shape.id);
            // A stored run has only what its own workflow needs, such as its files of servers. A
            // sub-agent's bundle may also hold the workflow that calls it.
            if !wanted && (origin.names.is_some() || !origin.ancestors.is_empty()) {
                continue;
            }
            let names = origin.names.clone().unwrap_or(names);
            let workflow = self.check(document, shape, names, origin, &mut faults);
            workflows.extend(workflow.filter(|_| wanted));
        }
        LoadError::check(faults).map(|()| workflows)
    }
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").field("types", &self.types.keys()).finish_non_exhaustive()
    }
}
