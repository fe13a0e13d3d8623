//! From the shared flags to settings, a loader, a store and a runtime.

use std::borrow::Cow;
use std::path::{self, Path, PathBuf};

use callboard::{
    Collector, Loader, Responder, Runtime, RuntimeBuilder, Script, Settings, Store, Workflow,
};

use crate::args::{SharedArgs, WorkflowArgs};
use crate::exit::CliError;
use crate::{console, conversation};

const SETTINGS_FILE: &str = "callboard.toml";
const STATE_FOLDER: &str = ".callboard";

/// Where state is kept.
enum StoreLocation {
    Memory,
    File(PathBuf),
    Postgres(String),
}

/// The shared flags, with the files that they name read and checked.
pub struct Setup {
    pub args: SharedArgs,
    pub settings: Settings,
    /// Without what `--ask` and `--model` leave to the real thing.
    pub script: Option<Script>,
    location: StoreLocation,
}

impl Setup {
    pub fn new(args: SharedArgs) -> Result<Self, CliError> {
        let usual = Some(Path::new(SETTINGS_FILE)).filter(|file| file.exists());
        let file = args.config.as_deref().or(usual);
        let mut settings = file.map(Settings::from_file).transpose()?.unwrap_or_default();
        args.set.iter().try_for_each(|assignment| settings.set_text(assignment))?;
        let read_script = |path| Loader::new().settings(settings.clone()).script(path);
        let script = args.script.as_ref().map(read_script).transpose()?;
        let script = if args.ask { script.map(Script::without_answers) } else { script };
        let script = script.map(|script| {
            args.model.iter().fold(script, |script, choice| match &choice.node {
                Some(node) => script.with_real_model(node),
                None => script.without_replies(),
            })
        });
        let location = match &args.store {
            Some(given) => StoreLocation::named(given)?,
            None => StoreLocation::File(default_store(settings.state_folder())),
        };
        Ok(Self { args, settings, script, location })
    }

    /// Loads workflows with the settings, `--model` and `--base-url`.
    pub fn loader(&self) -> Loader {
        let loader =
            Loader::new().settings(self.settings.clone()).state_folder(self.state_folder());
        let loader = self.args.model.iter().fold(loader, |loader, choice| {
            loader.model(choice.node.as_deref(), choice.provider, &choice.name)
        });
        self.args.base_url.iter().fold(loader, Loader::base_url)
    }

    pub fn workflow(&self, source: &WorkflowArgs) -> Result<Workflow, CliError> {
        Ok(source.workflow.iter().fold(self.loader(), Loader::workflow).file(&source.file)?)
    }

    /// A runtime with the settings, the script and the store, which is made if it is missing.
    pub fn builder(&self) -> Result<RuntimeBuilder, CliError> {
        // The variables may be meant for other programs too, so a mistake in them stops no run.
        let collector =
            Collector::from_env().inspect_err(|why| log::warn!("no traces are exported: {why}"));
        let builder =
            collector.into_iter().flatten().fold(self.stateless_builder(), RuntimeBuilder::traces);
        Ok(self.open_store()?.into_iter().fold(builder, RuntimeBuilder::store))
    }

    /// It is made if it is missing. `None` for `--store memory`.
    pub fn open_store(&self) -> Result<Option<Store>, CliError> {
        Ok(match &self.location {
            StoreLocation::Memory => None,
            StoreLocation::File(file) => Some(Store::sqlite(file)?),
            StoreLocation::Postgres(url) => Some(open_postgres(url)?),
        })
    }

    /// A runtime with no store, so that nothing is written.
    pub fn stateless_builder(&self) -> RuntimeBuilder {
        let mut builder =
            Runtime::builder().settings(self.settings.clone()).threads(self.args.threads.into());
        if self.settings.state_folder().is_some() {
            // Left to itself, the runtime would open the store that the settings name.
            builder = builder.store(Store::memory());
        }
        self.script.iter().cloned().fold(builder, RuntimeBuilder::script)
    }

    /// Whether other processes can see this one's runs, now and later.
    pub fn has_shared_store(&self) -> bool {
        !matches!(self.location, StoreLocation::Memory)
    }

    /// The store's file, if it has yet to be made.
    pub fn missing_store(&self) -> Option<&Path> {
        match &self.location {
            StoreLocation::File(file) if matches!(file.try_exists(), Ok(false)) => Some(file),
            _ => None,
        }
    }

    /// The folder of the store's file, or else the usual one. It may not exist yet.
    pub fn state_folder(&self) -> PathBuf {
        let mut file = match &self.location {
            StoreLocation::File(file) => resolve(file),
            _ => resolve(&default_store(self.settings.state_folder())),
        };
        file.pop();
        file
    }

    /// The path of `file` relative to the state folder, which stays the same when a project is
    /// moved.
    pub fn relative_to_store(&self, file: &Path) -> String {
        let file = file.canonicalize().ok().filter(|file| file.is_file() || file.is_dir());
        let relative = file.and_then(|file| pathdiff::diff_paths(file, self.state_folder()));
        relative.unwrap_or_default().to_string_lossy().into()
    }

    /// Says what the script replaces, so that nobody takes a scripted answer for a model's.
    pub fn announce_script(&self) {
        let Some((file, script)) = self.args.script.as_ref().zip(self.script.as_ref()) else {
            return;
        };
        let file = file.display();
        console::note(match (script.has_replies(), script.real_models()) {
            (false, _) => format!("The model is real; any tools in {file} still stand in."),
            (true, []) => {
                format!("The model is scripted by {file}; --model PROVIDER:NAME calls a real one.")
            }
            (true, nodes) => {
                format!(
                    "The model is real for {}, and otherwise scripted by {file}.",
                    nodes.join(", ")
                )
            }
        });
        if script.has_answers() {
            console::note(
                "The script also answers questions and approvals; --ask puts them to you.",
            );
        }
    }

    /// The caller that a flag names, or else the operators.
    pub fn caller<'a>(&self, name: Option<&'a str>) -> &'a str {
        conversation::caller_named(name.unwrap_or(conversation::OPERATORS), self.settings.server())
    }

    pub fn responder(&self) -> Responder {
        let login = || ["USER", "LOGNAME", "USERNAME"].iter().find_map(|n| std::env::var(n).ok());
        let name = self.args.responder.clone().or_else(login);
        Responder::new(name.as_deref().unwrap_or("cli")).role("operator")
    }

    /// A command for the user to type, with the flags that select the same store and settings.
    pub fn command(&self, words: impl std::fmt::Display) -> String {
        let store = match &self.location {
            StoreLocation::File(file) if *file != default_store(None) => {
                format!(" --store {}", quote(file))
            }
            // The URL may hold a password.
            StoreLocation::Postgres(_) => " --store postgres://...".into(),
            _ => String::new(),
        };
        let config = self.args.config.as_deref().map(|file| format!(" --config {}", quote(file)));
        // These settings may hold keys, and every command that is suggested works without them.
        let set = self.args.set.iter().filter(|assignment| {
            let key = assignment.trim_start().trim_start_matches("yukta.");
            !key.starts_with("server") && !key.starts_with("notify")
        });
        let set = set.map(|assignment| format!(" --set {}", quote(Path::new(assignment))));
        format!("callboard {words}{store}{}", String::from_iter(config.into_iter().chain(set)))
    }
}

impl StoreLocation {
    fn named(name: &Path) -> Result<Self, CliError> {
        let text = name.to_string_lossy();
        match text.split_once("://") {
            None if text == "memory" => Ok(Self::Memory),
            None if name.is_dir() => Ok(Self::File(default_store(Some(name)))),
            None => Ok(Self::File(name.into())),
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(text.into())),
            Some(_) => Err(CliError::usage("--store takes memory, a file or postgres://...")),
        }
    }
}

fn default_store(folder: Option<&Path>) -> PathBuf {
    folder.unwrap_or(Path::new(STATE_FOLDER)).join(Store::FILE_NAME)
}

#[cfg(feature = "postgres")]
fn open_postgres(url: &str) -> Result<Store, CliError> {
    Ok(Store::postgres(url)?)
}

#[cfg(not(feature = "postgres"))]
fn open_postgres(_url: &str) -> Result<Store, CliError> {
    Err(CliError::usage("this build has no PostgreSQL store; install it with --features postgres"))
}

/// The name that `path` has, or will have once it is made, with links followed.
pub fn resolve(path: &Path) -> PathBuf {
    let path = path::absolute(path).unwrap_or_else(|_| path.into());
    let through = |known: &Path| {
        let mut resolved = known.canonicalize().ok()?;
        resolved.extend(path.strip_prefix(known).ok()?);
        Some(resolved)
    };
    path.ancestors().find_map(through).unwrap_or(path)
}

/// `path` as one word of a shell command.
pub fn quote(path: &Path) -> Cow<'_, str> {
    let text = path.to_string_lossy();
    match text.chars().all(|c| c.is_alphanumeric() || "/:._-".contains(c)) {
        true => text,
        false => format!("'{}'", text.replace('\'', r"'\''")).into(),
    }
}
