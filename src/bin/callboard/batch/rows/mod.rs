//! The rows of a file or a folder, read on a thread of their own as they are needed.

mod folder;
mod header;
mod json;
mod lines;
pub mod numbers;
mod quotes;
mod records;
mod table;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use callboard::{Payload, Settings, Value};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use self::folder::FolderRows;
pub use self::folder::NAME_KEY;
use self::json::ArrayItems;
use self::lines::{LineReader, NumberedLine};
use self::table::CsvRows;
use crate::args::{CsvArgs, RunArgs};
use crate::exit::CliError;

const STDIN: &str = "-";
/// The rows that have been read and not yet printed share this fraction of `limits.memory-bytes`.
pub const PARTS_OF_MEMORY: usize = 8;

pub struct Row {
    /// Its place among the rows, counted from 1.
    pub number: usize,
    /// The line of the file on which it starts. In a folder, its number.
    pub line: usize,
    /// How a person finds it: `line 7`, or the name of its file.
    pub place: String,
    /// The run's input. For a bad row, it is as much as could be read.
    pub input: Payload,
    /// The input before `--decimal comma` rewrote it.
    as_read: Option<Value>,
    /// Why it cannot be run.
    pub fault: Option<String>,
    /// The memory that it takes from the rows after it.
    _memory: Option<OwnedSemaphorePermit>,
}

/// What `--each` names.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub path: &'a Path,
    pub args: &'a RunArgs,
    pub settings: &'a Settings,
}

impl Source<'_> {
    pub fn is_stdin(&self) -> bool {
        self.path == Path::new(STDIN)
    }

    /// A pipe cannot be.
    pub fn can_be_read_twice(&self) -> bool {
        !self.is_stdin() && (self.path.is_file() || self.path.is_dir())
    }

    /// Reads as far as the first row. An error means that the file as a whole is of no use.
    pub fn open(&self) -> Result<Rows, CliError> {
        let rows = self.read_start().map_err(|error| self.unreadable(&error))?;
        let CsvArgs { header_line, decimal } = self.args.batch.csv;
        let misplaced = match rows {
            Rows::Csv(_) => return Ok(rows),
            _ if header_line.is_some() => "--header-line is for CSV rows",
            _ if decimal.is_some() && self.args.batch.out.is_none() => {
                "--decimal is for CSV rows, and for --out"
            }
            _ => return Ok(rows),
        };
        Err(CliError::usage(format_args!("{misplaced}, and {} has none", self.path.display())))
    }

    /// Counts the rows, unless they come from a pipe. That reads a file to its end, so a fault which
    /// would end the batch half-way is found before any row runs.
    pub fn count(&self) -> Result<Option<usize>, CliError> {
        if !self.can_be_read_twice() {
            return Ok(None);
        }
        let count = match self.open()? {
            Rows::Folder(files) => Ok(files.remaining()),
            mut rows => rows.try_fold(0, |count, row| row.map(|_| count + 1)),
        };
        count.map(Some).map_err(|error| self.unreadable(&error))
    }

    pub fn unreadable(&self, error: &io::Error) -> CliError {
        CliError::usage(format_args!("{}: {error}", self.path.display()))
    }

    fn read_start(&self) -> io::Result<Rows> {
        let Self { path, args, settings } = *self;
        let bytes: Box<dyn Read + Send> = match self.is_stdin() {
            true => Box::new(io::stdin()),
            false if path.is_dir() => {
                return FolderRows::open(path, args.encoding, settings).map(Rows::Folder);
            }
            false => Box::new(File::open(path)?),
        };
        let lines = LineReader::new(bytes, args.encoding, settings.payload_limit())?;
        Rows::of(lines, &extension_of(path), args.batch.csv)
    }
}

pub fn extension_of(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub enum Rows {
    JsonLines(LineReader),
    JsonArray(ArrayItems),
    Csv(Box<CsvRows>),
    Folder(FolderRows),
}

impl Rows {
    fn of(mut lines: LineReader, extension: &str, csv: CsvArgs) -> io::Result<Self> {
        lines.skip_while(NumberedLine::is_blank)?;
        let start = lines.peek(1)?.first().map_or(&[][..], |line| line.bytes.trim_ascii());
        let is_json = match extension {
            "jsonl" | "ndjson" | "json" => true,
            "csv" | "tsv" => false,
            _ => matches!(start, [b'{' | b'[', ..]),
        };
        match start {
            _ if !is_json => {
                CsvRows::open(lines, extension, csv).map(|rows| Self::Csv(rows.into()))
            }
            [b'[', ..] => Ok(Self::JsonArray(ArrayItems::new(lines))),
            b"{" => Err(io::Error::other(
                "this is indented JSON, and neither an array nor one row to a line; convert it \
                 with jq -c, or take out its list with jq .NAME",
            )),
            [b'`' | b'/' | b'#', ..] if extension == "json" => Err(io::Error::other(
                "it starts with a comment or a Markdown fence, which JSON does not allow",
            )),
            _ => Ok(Self::JsonLines(lines)),
        }
    }

    /// The columns that are known before any row is read.
    pub fn columns(&self) -> Vec<String> {
        match self {
            Self::Csv(table) => table.columns(),
            Self::Folder(_) => vec![NAME_KEY.into()],
            Self::JsonLines(_) | Self::JsonArray(_) => Vec::new(),
        }
    }

    /// `None` unless they are CSV.
    pub fn delimiter(&self) -> Option<u8> {
        if let Self::Csv(table) = self { Some(table.delimiter()) } else { None }
    }

    /// How many to have under way by default. A whole file weighs much more than a line.
    pub fn usual_parallel(&self) -> usize {
        if matches!(self, Self::Folder(_)) { 24 } else { 256 }
    }

    /// The first `limit` rows. An error is the last item.
    pub fn stream(self, limit: usize, settings: &Settings) -> mpsc::Receiver<io::Result<Row>> {
        let (rows, read) = mpsc::channel(self.usual_parallel() / 4);
        let (settings, runtime) = (settings.clone(), Handle::current());
        let memory = RowMemory::new(settings.memory_limit() / PARTS_OF_MEMORY);
        std::thread::spawn(move || {
            for (number, row) in (1..=limit).zip(self) {
                let is_last = row.is_err();
                let admit = |row: Row| Row { number, ..row }.admitted(&settings, &memory);
                let row = row.map(|row| runtime.block_on(admit(row)));
                if rows.blocking_send(row).is_err() || is_last {
                    break;
                }
            }
        });
        read
    }
}

impl Iterator for Rows {
    type Item = io::Result<Row>;

    fn next(&mut self) -> Option<Self::Item> {
        match self {
            Self::JsonLines(lines) => json::next_line(lines).transpose(),
            Self::JsonArray(items) => items.next().transpose(),
            Self::Csv(table) => table.next().transpose(),
            Self::Folder(files) => files.next().map(Ok),
        }
    }
}

/// Counted in KiB, since a semaphore's permits are taken by a `u32`.
struct RowMemory {
    free: Arc<Semaphore>,
    total: u32,
}

impl RowMemory {
    fn new(bytes: usize) -> Self {
        let total = kibibytes(bytes);
        Self { free: Arc::new(Semaphore::new(total as usize)), total }
    }

    /// A row that is larger than all of it goes alone.
    async fn take(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.free.clone().acquire_many_owned(kibibytes(bytes).min(self.total)).await.ok()
    }
}

fn kibibytes(bytes: usize) -> u32 {
    (bytes >> 10).try_into().unwrap_or(u32::MAX)
}

impl Row {
    fn on_line(line: usize, input: Payload) -> Self {
        let place = format!("line {line}");
        Self { number: 0, line, place, input, as_read: None, fault: None, _memory: None }
    }

    /// The row as the file has it, whatever `--decimal` says.
    pub fn as_read(&self) -> &Value {
        self.as_read.as_ref().unwrap_or_else(|| self.input.json())
    }

    /// Makes a row past the limits a bad one, and waits until there is memory to parse any other.
    async fn admitted(self, settings: &Settings, memory: &RowMemory) -> Self {
        let size = self.input.size();
        if let Err(over) = size.check(settings) {
            return Self { input: Value::Null.into(), fault: Some(over.to_string()), ..self };
        }
        Self { _memory: memory.take(size.memory()).await, ..self }
    }
}
