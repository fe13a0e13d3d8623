//! `--out`: the rows and their answers as a table that a spreadsheet opens.
//!
//! The columns are known only once every answer is in. So the rows are put aside as they end, and
//! the table then takes the place of the old file in one step.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use callboard::{RunStatus, Value};
use csv::{Terminator, WriterBuilder};
use serde_json::Map;

use super::outcome::Answer;
use super::rows::{self, Rows, Source, numbers};
use crate::args::DecimalMark;
use crate::exit::CliError;
use crate::setup::resolve;
use crate::{attach, console, format};

/// Without it, Excel takes UTF-8 for the system's own encoding.
const BYTE_ORDER_MARK: &str = "\u{feff}";
const LAST_COLUMNS: [&str; 3] = ["status", "error", "cost"];

type Fields = Map<String, Value>;
/// A row as it is put aside: its input, its answer and its last columns.
type PendingRow = (Fields, Fields, [String; 3]);

pub struct Table {
    path: PathBuf,
    delimiter: u8,
    has_decimal_comma: bool,
    /// Only the keys matter, in the order in which they were first met.
    input_columns: Fields,
    answer_columns: Fields,
    pending: io::Result<BufWriter<File>>,
}

/// How a row ended.
pub struct Ending<'a> {
    pub answer: Answer<'a>,
    pub status: RunStatus,
    pub error: &'a str,
    pub cost: f64,
}

impl Table {
    /// Fails at once if the table could not be written later.
    pub fn create(out: &Path, source: Source<'_>, rows: &Rows) -> Result<Self, CliError> {
        let refuse = |why: &str| CliError::usage(format_args!("--out {}: {why}", out.display()));
        let path = resolve(out);
        let input = resolve(if source.is_stdin() { Path::new("/dev/stdin") } else { source.path });
        let extension = rows::extension_of(out);
        if path == input {
            return Err(refuse("that is the input; name another file"));
        } else if path.parent() == Some(&input) {
            return Err(refuse("it is in the input folder, and would be a row; put it elsewhere"));
        } else if !["csv", "tsv"].contains(&&*extension) || path.exists() && !path.is_file() {
            return Err(refuse("name a .csv or .tsv file. The reports on stdout are JSON Lines"));
        }
        let unnamed_file = || -> io::Result<File> {
            let (name, file) = create_beside(&path)?;
            fs::remove_file(name).map(|()| file)
        };
        let pending = unnamed_file().map_err(|e| refuse(&format!("cannot be written: {e}")))?;
        let has_decimal_comma = source.args.batch.csv.decimal == Some(DecimalMark::Comma);
        let usual = if has_decimal_comma { b';' } else { b',' };
        Ok(Self {
            path,
            delimiter: if extension == "tsv" { b'\t' } else { rows.delimiter().unwrap_or(usual) },
            has_decimal_comma,
            input_columns: rows.columns().into_iter().map(|name| (name, Value::Null)).collect(),
            answer_columns: Fields::new(),
            pending: Ok(BufWriter::new(pending)),
        })
    }

    pub fn add(&mut self, input: &Value, ending: Ending<'_>) {
        let answer = match ending.answer {
            Answer::Data(data) => self.cells(data, "data"),
            Answer::Content(text) => self.cells(&text.into(), "content"),
            Answer::Nothing => Fields::new(),
        };
        let input = self.cells(input, "input");
        self.input_columns.extend(input.keys().map(|name| (name.clone(), Value::Null)));
        self.answer_columns.extend(answer.keys().map(|name| (name.clone(), Value::Null)));
        let cost = self.number(format::cost(ending.cost));
        let row: PendingRow =
            (input, answer, [ending.status.to_string(), ending.error.into(), cost]);
        if let Ok(pending) = &mut self.pending
            && let Err(error) = writeln!(pending, "{}", callboard::json!(row))
        {
            self.pending = Err(error);
        }
    }

    /// The fields of an object, without any files. Any other value is one cell, under `name`.
    fn cells(&self, value: &Value, name: &str) -> Fields {
        let text = |value: &Value| match value {
            Value::Null | Value::String(_) => value.clone(),
            Value::Number(number) => self.number(number.to_string()).into(),
            other => other.to_string().into(),
        };
        match value {
            Value::Null => Fields::new(),
            Value::Object(fields) => {
                let fields = fields.iter().filter(|(_, value)| attach::contents(value).is_none());
                fields.map(|(name, value)| (name.clone(), text(value))).collect()
            }
            other => Fields::from_iter([(name.into(), text(other))]),
        }
    }

    fn number(&self, with_point: String) -> String {
        if self.has_decimal_comma { with_point.replace('.', ",") } else { with_point }
    }

    /// Writes the table only if no file has its name yet.
    pub fn finish_without_replacing(self) -> Result<(), CliError> {
        if !self.path.exists() {
            return self.finish();
        }
        console::note(format_args!("{} is left as it was.", self.path.display()));
        Ok(())
    }

    pub fn finish(self) -> Result<(), CliError> {
        let path = self.path.clone();
        let replace = || -> io::Result<()> {
            let (draft, file) = create_beside(&path)?;
            if let Ok(old) = path.metadata() {
                file.set_permissions(old.permissions())?;
            }
            let written = self.write(file).and_then(|()| fs::rename(&draft, &path));
            written.inspect_err(|_| drop(fs::remove_file(&draft)))
        };
        replace().map_err(|error| {
            CliError::failed(format_args!("{} cannot be written: {error}", path.display()))
        })
    }

    fn write(self, mut file: File) -> io::Result<()> {
        let header = self.header();
        let mut pending = self.pending?.into_inner()?;
        pending.rewind()?;
        file.write_all(BYTE_ORDER_MARK.as_bytes())?;
        let mut table = WriterBuilder::new()
            .delimiter(self.delimiter)
            .terminator(Terminator::CRLF)
            .from_writer(&file);
        table.write_record(header.iter().map(|name| as_text(name)))?;
        for line in BufReader::new(pending).lines() {
            let (input, answer, last): PendingRow = serde_json::from_str(&line?)?;
            let input = self.input_columns.keys().map(|name| input.get(name));
            let answer = self.answer_columns.keys().map(|name| answer.get(name));
            let cells = input.chain(answer).map(|cell| cell.and_then(Value::as_str).unwrap_or(""));
            table.write_record(cells.chain(last.iter().map(String::as_str)).map(as_text))?;
        }
        table.flush()?;
        file.sync_all()
    }

    /// A name that is taken gets `input.` or `data.` before it.
    fn header(&self) -> Vec<String> {
        let mut names = Vec::from(LAST_COLUMNS.map(String::from));
        for (prefix, columns) in [("input.", &self.input_columns), ("data.", &self.answer_columns)]
        {
            for mut name in columns.keys().cloned() {
                while names.contains(&name) {
                    name.insert_str(0, prefix);
                }
                names.push(name);
            }
        }
        names.rotate_left(LAST_COLUMNS.len());
        names
    }
}

/// A new hidden file in the folder of `path`.
fn create_beside(path: &Path) -> io::Result<(PathBuf, File)> {
    let name = path.with_file_name(format!(".callboard-{:016x}.tmp", fastrand::u64(..)));
    File::create_new(&name).map(|file| (name, file))
}

/// Puts an apostrophe before what a spreadsheet would take for a formula. A number stays a number.
fn as_text(cell: &str) -> String {
    let is_a_number =
        || cell.parse::<f64>().is_ok_and(f64::is_finite) || numbers::is_comma_number(cell);
    let is_a_formula = cell.trim_start().starts_with(['=', '+', '-', '@']) && !is_a_number();
    if is_a_formula { format!("'{cell}") } else { cell.into() }
}
