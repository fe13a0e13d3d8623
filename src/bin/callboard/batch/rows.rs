//! The rows of a JSON Lines or CSV file, read on a thread of their own as they are needed.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use callboard::{Payload, Settings, Value};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::lines::{LineReader, NumberedLine};
use super::table::CsvRows;
use crate::args::CsvArgs;
use crate::input::too_large;

const READ_AHEAD: usize = 64;
/// The rows that have been read and not yet printed share this fraction of `limits.memory-bytes`.
const PARTS_OF_MEMORY: usize = 8;
pub const STDIN: &str = "-";
pub const NOT_UTF8: &str = "not UTF-8 text; save the file as UTF-8";

pub struct Row {
    /// The line of the file on which it starts.
    pub line: usize,
    /// The byte offset in the file at which the row ends, for the progress bar.
    pub offset: u64,
    /// The run's input. For a bad row, it is as much as could be read.
    pub input: Payload,
    /// The input before `--decimal comma` rewrote it. `--resume` identifies the row by this, so
    /// that the flag does not make it a different row.
    pub as_read: Option<Value>,
    /// Why it cannot be run.
    pub fault: Option<String>,
    /// The memory that it takes from the rows after it.
    pub _memory: Option<OwnedSemaphorePermit>,
}

pub enum Rows {
    JsonLines(LineReader),
    Csv(Box<CsvRows>),
}

impl Rows {
    /// Reads as far as the first row. An error means that the file as a whole is of no use.
    pub fn open(path: &Path, csv: CsvArgs, limit: usize) -> io::Result<Self> {
        let source: Box<dyn Read + Send> = match path == Path::new(STDIN) {
            true => Box::new(io::stdin()),
            false => Box::new(File::open(path)?),
        };
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        Self::of(LineReader::new(source, limit), &extension, csv)
    }

    pub(super) fn of(mut lines: LineReader, extension: &str, csv: CsvArgs) -> io::Result<Self> {
        lines.skip_while(NumberedLine::is_blank)?;
        let start = lines.peek(1)?.first().map_or(&[][..], |line| line.bytes.trim_ascii());
        let is_json = match extension {
            "jsonl" | "ndjson" | "json" => true,
            "csv" | "tsv" => false,
            _ => matches!(start, [b'{' | b'[', ..]),
        };
        let problem = match start {
            [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..] => {
                "this is a spreadsheet or an archive; save it as CSV"
            }
            [0x1F, 0x8B, ..] => "the file is compressed; unpack it, or pipe it to --each -",
            _ if start.contains(&b'\r') => {
                "its lines end in a carriage return alone; save it with LF or CRLF"
            }
            _ if !is_json => {
                return CsvRows::open(lines, extension, csv).map(|t| Self::Csv(t.into()));
            }
            [b'[', ..] => {
                "this is a JSON array, not one row to a line; convert it with jq -c '.[]'"
            }
            b"{" => "this is indented JSON, not one row to a line; convert it with jq -c",
            _ if csv.header_line.is_some() => "--header-line is for CSV, and this is JSON Lines",
            _ if csv.decimal.is_some() => "--decimal is for CSV, and this is JSON Lines",
            _ => return Ok(Self::JsonLines(lines)),
        };
        Err(io::Error::other(problem))
    }

    pub fn next(&mut self) -> io::Result<Option<Row>> {
        match self {
            Self::Csv(table) => table.next(),
            Self::JsonLines(lines) => {
                lines.skip_while(NumberedLine::is_blank)?;
                Ok(lines.next()?.map(|line| json_row(&line, lines.limit)))
            }
        }
    }

    /// The first `limit` rows. An error is the last item.
    pub fn stream(mut self, limit: usize, settings: &Settings) -> mpsc::Receiver<io::Result<Row>> {
        let (rows, read) = mpsc::channel(READ_AHEAD);
        let (settings, runtime) = (settings.clone(), Handle::current());
        let memory = RowMemory::new(settings.memory_limit() / PARTS_OF_MEMORY);
        std::thread::spawn(move || {
            for row in std::iter::from_fn(|| self.next().transpose()).take(limit) {
                let is_last = row.is_err();
                let row = row.map(|row| runtime.block_on(row.admitted(&settings, &memory)));
                if rows.blocking_send(row).is_err() || is_last {
                    break;
                }
            }
        });
        read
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
    /// Makes a row past the limits a bad one, and waits until there is memory to parse any other.
    async fn admitted(self, settings: &Settings, memory: &RowMemory) -> Self {
        let size = self.input.size();
        if let Err(over) = size.check(settings) {
            return Self { input: Value::Null.into(), fault: Some(over.to_string()), ..self };
        }
        Self { _memory: memory.take(size.memory()).await, ..self }
    }
}

fn json_row(line: &NumberedLine, limit: usize) -> Row {
    let text = || Value::from(String::from_utf8_lossy(line.bytes.trim_ascii())).into();
    let (input, fault) = match str::from_utf8(&line.bytes) {
        _ if line.too_long => (Value::Null.into(), Some(too_large(limit))),
        Err(_) => (text(), Some(NOT_UTF8.into())),
        // Files that were joined with `cat` have a byte-order mark at the start of each.
        Ok(json) => {
            match Payload::from_json(json.trim_start_matches('\u{feff}').trim_end().as_bytes()) {
                Ok(input) => (input, None),
                Err(error) => {
                    (text(), Some(format!("not valid JSON: {error}").replace("line 1 ", "")))
                }
            }
        }
    };
    Row { line: line.number, offset: line.offset, input, as_read: None, fault, _memory: None }
}
