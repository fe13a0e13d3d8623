//! The manual and the layout of the source stay as they are meant to be.

use std::fs;
use std::path::{Path, PathBuf};

use callboard::{Script, Settings, Test, Workflow};
use regex::Regex;

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The files at or under `path` that end in `extension`, with their text.
pub fn files(path: &Path, extension: &str) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries.flat_map(|entry| files(&entry.unwrap().path(), extension)).collect();
    }
    let wanted = path.extension().is_some_and(|own| own == extension);
    Vec::from_iter(wanted.then(|| (path.into(), fs::read_to_string(path).unwrap())))
}

pub fn manual() -> Vec<(PathBuf, String)> {
    ["README.md", "docs"].iter().flat_map(|part| files(&root().join(part), "md")).collect()
}

#[test]
fn every_workflow_script_and_settings_file_in_the_manual_loads() {
    let fence = Regex::new(r"(?s)```(yaml|toml)\n(.*?)```").unwrap();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("snippet");
    let servers = r#"{"mcpServers": {"git": {"command": "mcp-server-git"}}}"#;
    fs::write(folder.path().join(".mcp.json"), servers).unwrap();
    for sub_agent in ["reader.yaml", "writer.yaml"] {
        fs::write(folder.path().join(sub_agent), "description: Helps\ntype: API_TRIGGER").unwrap();
    }
    let mut loaded = 0;
    for (page, text) in manual() {
        for (_, [language, snippet]) in fence.captures_iter(&text).map(|found| found.extract()) {
            fs::write(&file, snippet).unwrap();
            let error = match language {
                "toml" => Settings::from_file(&file).err().map(|error| error.to_string()),
                _ if snippet.starts_with("replies:") => {
                    Script::from_file(&file).err().map(|e| e.to_string())
                }
                _ if snippet.starts_with("workflow:") => {
                    Test::from_file(&file).err().map(|e| e.to_string())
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
const ROWS: [&[&str]; 14] = [
    &["actors::runtime", "json_schemas"],
    &["actors::testing"],
    &["actors::workflow"],
    &["actors::machine"],
    &["actors::llm_actor"],
    &["actors::nodes"],
    &["actors::run"],
    &["actors::script"],
    &["actors::host"],
    &["actors::effects"],
    &["actors::error", "actors::ids"],
    &["client", "memory_limit", "store"],
    &["llm", "mcp", "notice", "otlp", "policy", "report", "workflow"],
    &[
        "attachment",
        "digest",
        "expr",
        "failure",
        "framing",
        "host",
        "long_numbers",
        "message",
        "model_table",
        "random",
        "risk",
        "secret",
        "settings",
        "suggest",
        "surrogates",
        "wording",
        "text",
        "timestamp",
        "trace_context",
        "usage",
        "zone",
    ],
];

/// One file of the library.
struct SourceFile {
    /// Its module's path from the crate's root, such as `["actors", "run", "task"]`.
    path: Vec<String>,
    /// Without comments and tests.
    code: String,
}

fn library() -> Vec<SourceFile> {
    let comment = Regex::new(r"(?m)^\s*//.*").unwrap();
    let all = ["src", "actors"].iter().flat_map(|part| files(&root().join(part), "rs"));
    let read = |(file, text): (PathBuf, String)| {
        let file = file.strip_prefix(root().join("src")).or(file.strip_prefix(root())).unwrap();
        let file = file.with_extension("");
        let names = file.iter().map(|name| name.to_str().unwrap().to_owned());
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        SourceFile {
            path: names.filter(|name| name != "mod").collect(),
            code: comment.replace_all(code, "").into(),
        }
    };
    let is_library = |file: &SourceFile| {
        !["bin", "lib"].contains(&&*file.path[0]) && !file.path.contains(&"tests".into())
    };
    all.map(read).filter(is_library).filter(|file| file.path != ["actors"]).collect()
}

/// The entry of [`ROWS`] that `path` belongs to.
fn module_of(path: &[String]) -> String {
    path[..if path[0] == "actors" { 2 } else { 1 }].join("::")
}

fn row_of(module: &str) -> usize {
    let row = ROWS.iter().position(|row| row.contains(&module));
    row.unwrap_or_else(|| panic!("add {module} to ROWS"))
}

impl SourceFile {
    /// The modules that it names through `crate::` or `super::`, in a `use` or anywhere else.
    fn modules_used(&self) -> Vec<String> {
        let mention = Regex::new(r"\b(crate::(?:actors::)?|(?:super::)+)(\w+|\{[^;]*)").unwrap();
        let first_names = Regex::new(r"(?:^|[{,])\s*(\w+)").unwrap();
        let exports = fs::read_to_string(root().join("actors/mod.rs")).unwrap();
        let mut used = Vec::new();
        for (_, [start, names]) in mention.captures_iter(&self.code).map(|found| found.extract()) {
            let base = match start {
                "crate::" => Vec::new(),
                "crate::actors::" => vec!["actors".into()],
                supers => self.path[..self.path.len() - supers.matches("super").count()].to_vec(),
            };
            for (_, [name]) in first_names.captures_iter(names).map(|found| found.extract()) {
                let is_export = base.is_empty() && name.starts_with(char::is_uppercase);
                if is_export {
                    let export = Regex::new(&format!(r"pub use (\w+)::[^;]*\b{name}\b")).unwrap();
                    used.extend(export.captures(&exports).map(|it| format!("actors::{}", &it[1])));
                } else {
                    used.push(module_of(&[&base[..], &[name.into()]].concat()));
                }
            }
        }
        used
    }
}

#[test]
fn imports_only_go_down() {
    for file in library() {
        let row = row_of(&module_of(&file.path));
        for used in file.modules_used() {
            assert!(row_of(&used) >= row, "{} uses {used}", file.path.join("::"));
        }
    }
}

#[test]
fn formats_and_rules_have_no_socket_and_no_clock() {
    let does_io =
        Regex::new(r"\b(tokio|awc|actix\w*)::|(Instant|SystemTime|Timestamp)::now").unwrap();
    for SourceFile { path, code } in library() {
        let is_pure = row_of(&module_of(&path)) > row_of("store") && path != ["timestamp"];
        let is_pure = is_pure || path == ["actors", "run", "lifecycle"];
        assert!(!is_pure || !does_io.is_match(&code), "{path:?} has a socket or a clock");
    }
}

#[test]
fn node_types_reach_nothing_behind_their_context() {
    let behind =
        Regex::new(r"\b(Effects|Engine|Journal|RunScope|Services|Store|Workers)\b").unwrap();
    let node_types = ["actors::nodes", "actors::llm_actor", "actors::machine"];
    for SourceFile { path, code } in library() {
        if node_types.contains(&&*module_of(&path)) {
            assert_eq!(behind.find(&code).map(|found| found.as_str()), None, "in {path:?}");
        }
    }
}
