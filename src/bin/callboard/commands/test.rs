//! `test`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use callboard::{Error, Test, TestReport, json};

use crate::exit::{CliError, CommandResult, Exit};
use crate::session::Session;
use crate::setup::Setup;
use crate::{console, format};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
/// Large folders that hold other programs' files.
const SKIPPED_FOLDERS: [&str; 2] = ["target", "node_modules"];

pub async fn test(paths: &[PathBuf], setup: &Setup) -> CommandResult {
    if setup.args.script.is_some() {
        return Err(CliError::usage("a test is its own script, and takes no --script"));
    }
    let files = find_tests(paths)?;
    let session = Session::with_logins(setup)?;
    let job = async {
        let (mut passed, mut has_a_bad_file) = (0, false);
        let mut reports = Vec::new();
        for file in &files {
            let outcome = match run(file, &session).await {
                Err(stopped @ Error::ShutDown) => return Err(stopped.into()),
                outcome => outcome,
            };
            let has_passed = outcome.as_ref().is_ok_and(TestReport::passed);
            passed += usize::from(has_passed);
            has_a_bad_file |= matches!(outcome, Err(Error::Load(_)));
            if setup.args.json {
                let mut report = match &outcome {
                    Ok(report) => json!(report),
                    Err(error) => json!({ "error": error.to_string() }),
                };
                (report["file"], report["passed"]) =
                    (json!(file.to_string_lossy()), json!(has_passed));
                reports.push(report);
            } else {
                print(file, &outcome, !setup.args.model.is_empty());
            }
        }
        let failed = files.len() - passed;
        match setup.args.json {
            true => console::out_json(&reports),
            false => console::out_line(format_args!("{passed} passed, {failed} failed")),
        }
        Ok(match failed {
            0 => Exit::Success,
            _ if has_a_bad_file => Exit::Usage,
            _ => Exit::Failure,
        })
    };
    session.run(job).await
}

async fn run(file: &Path, session: &Session<'_>) -> Result<TestReport, Error> {
    let test = session.setup.loader().test(file)?;
    let test = session.setup.args.model.iter().fold(test, |test, choice| match &choice.node {
        Some(node) => test.real_model(node),
        None => test.real_models(),
    });
    session.runtime.test(&test).await
}

fn print(file: &Path, outcome: &Result<TestReport, Error>, has_real_models: bool) {
    let remark = match outcome {
        Ok(it) if has_real_models => format!(" ({})", format::usage(&it.report.usage)),
        Ok(it) if it.unused_replies > 0 => format!(" (unused replies: {})", it.unused_replies),
        _ => String::new(),
    };
    let file = file.display();
    let why = match outcome {
        Ok(report) if report.passed() => {
            return console::out_line(format_args!("ok    {file}{remark}"));
        }
        Ok(report) => report.to_string(),
        Err(error) => error.to_string(),
    };
    console::out_line(format_args!("FAIL  {file}{remark}\n{}", format::indent(why, 6)));
}

/// A file that is named is a test. A folder must hold one, so that a mistaken path cannot pass.
fn find_tests(paths: &[PathBuf]) -> Result<Vec<PathBuf>, CliError> {
    let mut tests = Vec::new();
    for path in paths {
        let before = tests.len();
        let cannot = |error| CliError::usage(format_args!("{}: {error}", path.display()));
        if path.is_dir() {
            add_tests_in(path, &mut tests).map_err(cannot)?;
        } else {
            tests.push(path.clone());
        }
        if tests.len() == before {
            return Err(CliError::usage(format_args!(
                "there is no test in {}; `callboard replay RUN --save FILE` writes one",
                path.display()
            )));
        }
    }
    Ok(tests)
}

/// Links to folders are not followed, since they may form a cycle.
fn add_tests_in(folder: &Path, tests: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let (name, path) = (entry.file_name(), entry.path());
        let name = name.to_string_lossy();
        if name.starts_with('.') || SKIPPED_FOLDERS.contains(&&*name) {
            continue;
        }
        let may_be_a_test =
            || path.extension().is_some_and(|own| EXTENSIONS.iter().any(|it| own == *it));
        if entry.file_type()?.is_dir() {
            add_tests_in(&path, tests)?;
        } else if may_be_a_test() && path.is_file() && Test::is_in_file(&path) {
            tests.push(path.strip_prefix(".").unwrap_or(&path).into());
        }
    }
    Ok(())
}
