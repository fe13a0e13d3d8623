//! A folder's files as rows.

use std::path::{Path, PathBuf};
use std::sync::Once;
use std::{fs, io, vec};

use callboard::{Payload, Settings, json};
use encoding_rs::Encoding;

use super::Row;
use crate::attach::{self, FILES_KEY};
use crate::{console, format};

pub const NAME_KEY: &str = "name";

pub struct FolderRows {
    paths: vec::IntoIter<PathBuf>,
    encoding: Option<&'static Encoding>,
    settings: Box<Settings>,
    line: usize,
}

impl FolderRows {
    pub fn open(
        folder: &Path,
        encoding: Option<&'static Encoding>,
        settings: &Settings,
    ) -> io::Result<Self> {
        let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
        let paths = paths.collect::<io::Result<Vec<_>>>()?.into_iter();
        let (folders, mut paths): (Vec<_>, Vec<_>) =
            paths.filter(|path| !is_hidden(&name_of(path))).partition(|path| path.is_dir());
        if !folders.is_empty() {
            static NOTED: Once = Once::new();
            let folders = format::count(folders.len() as u64, "subfolder");
            NOTED.call_once(|| console::note(format_args!("Leaving out {folders}.")));
        }
        paths.sort_unstable();
        Ok(Self { paths: paths.into_iter(), encoding, settings: settings.clone().into(), line: 0 })
    }

    pub fn remaining(&self) -> usize {
        self.paths.len()
    }

    pub fn next(&mut self) -> Option<Row> {
        let path = self.paths.next()?;
        let name = name_of(&path);
        let (input, fault) = match self.input_of(&path, &name) {
            Ok(input) => (input, None),
            Err(fault) => (json!({ NAME_KEY: name }).into(), Some(fault)),
        };
        self.line += 1;
        Some(Row { place: name, fault, ..Row::on_line(self.line, input) })
    }

    fn input_of(&self, path: &Path, name: &str) -> Result<Payload, String> {
        // Opening a named pipe would wait for ever.
        if path.metadata().is_ok_and(|about| !about.is_file()) {
            return Err("it is not a regular file".into());
        }
        let file = attach::read(path, self.encoding)?;
        let input = Payload::from(json!({ NAME_KEY: name, FILES_KEY: [file] }));
        input.size().check(&self.settings).map_err(|over| format!("in base64 the file {over}"))?;
        Ok(input)
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// Windows hides its own files by an attribute, which a copy of the folder no longer has.
fn is_hidden(name: &str) -> bool {
    name.starts_with('.')
        || name.starts_with("~$")
        || ["Thumbs.db", "desktop.ini"].iter().any(|known| name.eq_ignore_ascii_case(known))
}
