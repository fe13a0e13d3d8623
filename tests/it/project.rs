//! The manual and the layout of the source stay as they are meant to be.

use std::fs;
use std::path::{Path, PathBuf};

use callboard::{Script, Settings, Workflow};
use regex::Regex;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The files at or under `path` that end in `extension`, with their text.
fn files(path: &Path, extension: &str) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries.flat_map(|entry| files(&entry.unwrap().path(), extension)).collect();
    }
    let wanted = path.extension().is_some_and(|own| own == extension);
    Vec::from_iter(wanted.then(|| (path.into(), fs::read_to_string(path).unwrap())))
}

fn manual() -> Vec<(PathBuf, String)> {
    ["README.md", "docs"].iter().flat_map(|part| files(&root().join(part), "md")).collect()
}

#[test]
fn every_workflow_script_and_settings_file_in_the_manual_loads() {
    let fence = Regex::new(r"(?s)```(yaml|toml)\n(.*?)```").unwrap();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("snippet");
    let mut loaded = 0;
    for (page, text) in manual() {
        for (_, [language, snippet]) in fence.captures_iter(&text).map(|found| found.extract()) {
            fs::write(&file, snippet).unwrap();
            let error = match language {
                "toml" => Settings::from_file(&file).err().map(|error| error.to_string()),
                _ if snippet.starts_with("replies:") => {
                    Script::from_file(&file).err().map(|e| e.to_string())
                }
                _ => Workflow::from_file(&file).err().map(|error| error.to_string()),
            };
            assert_eq!(error, None, "in {}:\n{snippet}", page.display());
            loaded += 1;
        }
    }
    assert!(loaded > 20);
}

#[test]
fn every_page_with_rust_in_it_is_a_doctest() {
    let library = fs::read_to_string(root().join("src/lib.rs")).unwrap();
    for (page, _) in manual().iter().filter(|(_, text)| text.contains("```rust")) {
        let page = page.strip_prefix(root()).unwrap().to_string_lossy().replace('\\', "/");
        assert!(
            library.contains(&format!("\"../{page}\"")),
            "add {page} to `manual` in src/lib.rs"
        );
    }
}

#[test]
fn every_link_in_the_manual_leads_to_a_file() {
    let link = Regex::new(r"\]\(([^)#:]+)(?:#[^)]*)?\)").unwrap();
    for (page, text) in manual() {
        for (_, [target]) in link.captures_iter(&text).map(|found| found.extract()) {
            assert!(page.with_file_name(target).exists(), "{}: {target}", page.display());
        }
    }
}

#[test]
fn the_readme_shows_the_support_example_as_it_is() {
    let read = |file| fs::read_to_string(root().join(file)).unwrap();
    assert!(read("README.md").contains(&read("examples/support.yaml")));
}

/// From the top. A module uses only its own row and those below. The binary is a crate of its own,
/// so the compiler holds it to the public API.
const ROWS: [&[&str]; 4] = [
    &["actors", "json_schemas"],
    &["client", "store"],
    &["llm", "mcp", "policy", "report", "workflow"],
    &[
        "expr",
        "failure",
        "framing",
        "host",
        "message",
        "random",
        "risk",
        "secret",
        "settings",
        "suggest",
        "wording",
        "text",
        "timestamp",
        "usage",
    ],
];

#[test]
fn imports_only_go_down() {
    let row_of = |module: &str| ROWS.iter().position(|row| row.contains(&module));
    let import = Regex::new(r"(?m)^\s*(?:pub\S* )?use crate::([a-z_]+)").unwrap();
    let does_io =
        Regex::new(r"\b(tokio|awc|actix\w*)::|(Instant|SystemTime|Timestamp)::now").unwrap();
    for (file, text) in ["src", "actors"].iter().flat_map(|part| files(&root().join(part), "rs")) {
        let path = file.strip_prefix(root().join("src")).or(file.strip_prefix(root())).unwrap();
        let module = Path::new(path.iter().next().unwrap()).file_stem().unwrap().to_str().unwrap();
        if ["bin", "lib"].contains(&module) || path.to_string_lossy().contains("tests") {
            continue;
        }
        let row = row_of(module).unwrap_or_else(|| panic!("add {module} to ROWS"));
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for (_, [used]) in import.captures_iter(code).map(|found| found.extract()) {
            assert!(row_of(used) >= Some(row), "{} uses {used}", path.display());
        }
        let may_do_io = row < 2 || module == "timestamp";
        assert!(may_do_io || !does_io.is_match(code), "{} has a socket or a clock", path.display());
    }
}
