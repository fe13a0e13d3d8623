//! The programs that some workloads run: the `callboard` binary, and Python with LangGraph.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::workloads::{Client, Job};

const NEEDS_PYTHON: &str = "the workloads that run LangGraph need `python3`, 3.11 or \
    newer, with its venv module: install it, or name other workloads with --only";

pub fn in_package(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Under the package, because the system's temporary folder is often in memory, where a sync is free.
pub fn scratch_folder() -> Result<tempfile::TempDir> {
    let parent = in_package("target/scratch");
    fs::create_dir_all(&parent)?;
    Ok(tempfile::tempdir_in(parent)?)
}

/// Builds or installs what `client` runs for `job`, if it runs anything.
pub fn program_for(job: Job, client: Client) -> Result<Option<PathBuf>> {
    match client {
        Client::Langgraph => python().map(Some),
        Client::Callboard if !job.is_embedded() => binary().map(Some),
        _ => Ok(None),
    }
}

/// Built as a dependency of this package, so that it shares every compiled crate with it.
fn binary() -> Result<PathBuf> {
    if let Some(binary) = std::env::var_os("CALLBOARD_BIN") {
        return fs::canonicalize(binary).context("CALLBOARD_BIN");
    }
    let mut cargo = Command::new(env!("CARGO"));
    // `cargo run` sets these, and build scripts that watch them would have half the crates rebuilt,
    // here and again on the next `cargo run`.
    let set_by_cargo =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(set_by_cargo))
    {
        cargo.env_remove(name);
    }
    cargo.args(["build", "--release", "--package", "callboard", "--bin", "callboard"]);
    cargo.arg("--message-format=json-render-diagnostics");
    let messages = output(cargo.arg("--manifest-path").arg(in_package("Cargo.toml")))?;
    let mut messages = messages.lines().flat_map(serde_json::from_str::<Value>);
    let binary = messages.find_map(|message| message["executable"].as_str().map(PathBuf::from));
    binary.context("cargo built no binary")
}

fn python() -> Result<PathBuf> {
    let venv = in_package("target/venv");
    let pins = in_package("langgraph/requirements.txt");
    let python = venv.join("bin/python");
    let installed = venv.join("installed.txt");
    if fs::read(&installed).ok() != Some(fs::read(&pins)?) {
        eprintln!("installing LangGraph in {}", venv.display());
        output(Command::new("python3").args(["-m", "venv"]).arg(&venv)).context(NEEDS_PYTHON)?;
        output(Command::new(&python).args(["-m", "pip", "install", "--quiet", "-r"]).arg(&pins))
            .context(NEEDS_PYTHON)?;
        fs::copy(pins, installed)?;
    }
    Ok(python)
}

/// The stdout of a command that has to succeed.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
