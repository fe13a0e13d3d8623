//! `init`: a starter workflow, its script and a test.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use callboard::json;

use crate::console;
use crate::exit::{CliError, CommandResult, Exit};
use crate::setup::quote;

const STARTER: [(&str, &str); 3] = [
    ("workflow.yaml", include_str!("starter/workflow.yaml")),
    ("script.yaml", include_str!("starter/script.yaml")),
    ("workflow.test.yaml", include_str!("starter/workflow.test.yaml")),
];

pub fn init(folder: &Path, json: bool) -> CommandResult {
    let folder = folder.strip_prefix(".").unwrap_or(folder);
    let files = STARTER.map(|(name, _)| folder.join(name));
    if let Some(taken) = files.iter().find(|file| file.symlink_metadata().is_ok()) {
        return Err(CliError::usage(format_args!(
            "{} is there already, so nothing was written; try: callboard init NEW_FOLDER",
            taken.display()
        )));
    }
    for (file, (_, text)) in files.iter().zip(STARTER) {
        let cannot = |error| CliError::usage(format_args!("{}: {error}", file.display()));
        write_new(folder, file, text).map_err(cannot)?;
    }
    let [workflow, script, test] = files.each_ref().map(|file| quote(file));
    let command = format!("callboard run {workflow} --script {script} -m Hello");
    if json {
        let files = files.each_ref().map(|file| file.to_string_lossy());
        console::out_json(&json!({ "files": files, "command": command }));
    } else {
        console::out_line(format_args!(
            "Wrote {workflow}, {script} and {test}. Run it with no key:\n  {command}\n\
             Test it:\n  callboard test {test}\n\
             Then talk to a real model:\n  callboard chat {workflow} --model ollama:llama3.2"
        ));
    }
    Ok(Exit::Success)
}

fn write_new(folder: &Path, file: &Path, text: &str) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    File::create_new(file)?.write_all(text.as_bytes())
}
