//! Limits the time and memory of one evaluation. It counts steps instead of reading a clock, so
//! that the result does not depend on the machine's load.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

use serde_json::Value;

use super::pattern::{Pattern, RegexUse};
use crate::expr::error::Problem;
use crate::expr::{MAX_NESTING, as_text};

/// Enough for one step for each byte of a 64 MiB payload, which is dozens for each of its records.
const MAX_STEPS: usize = 64 << 20;
/// Enough for about one copy of a 64 MiB payload, which is several times larger in memory than as
/// text.
const MAX_MIB: usize = 512;
const BYTES_SCANNED_PER_STEP: usize = 16;
const STEPS_TO_COMPILE: usize = 1 << 18;

pub(super) struct Meter {
    max_steps: usize,
    max_mib: usize,
    steps: Cell<usize>,
    bytes: Cell<usize>,
    /// The last regex that was compiled. A computed pattern is usually the same for every item of a
    /// selection.
    latest_pattern: RefCell<Option<(String, Rc<Pattern>)>>,
}

impl Default for Meter {
    fn default() -> Self {
        Self::new(MAX_STEPS, MAX_MIB)
    }
}

impl Meter {
    pub(super) fn new(max_steps: usize, max_mib: usize) -> Self {
        let latest_pattern = RefCell::new(None);
        Self { max_steps, max_mib, steps: Cell::new(0), bytes: Cell::new(0), latest_pattern }
    }

    pub(super) fn spend(&self, steps: usize) -> Result<(), Problem> {
        self.steps.update(|spent| spent.saturating_add(steps));
        if self.steps.get() > self.max_steps {
            return Err(Problem::TooManySteps(self.max_steps));
        }
        Ok(())
    }

    /// Counts the steps for reading through `text`.
    pub(super) fn scan(&self, text: &str) -> Result<(), Problem> {
        self.spend(1 + text.len() / BYTES_SCANNED_PER_STEP)
    }

    pub(super) fn allocate(&self, bytes: usize) -> Result<(), Problem> {
        self.bytes.update(|taken| taken.saturating_add(bytes));
        if self.bytes.get() > self.max_mib << 20 {
            return Err(Problem::TooMuchMemory(self.max_mib));
        }
        Ok(())
    }

    /// Counts the memory for `value` as a part of a new list or map, and only then copies it.
    pub(super) fn keep(&self, value: Cow<'_, Value>) -> Result<Value, Problem> {
        self.weigh(&value, 1)?;
        Ok(value.into_owned())
    }

    /// Counts the memory for a new string that holds `text`, and makes it.
    pub(super) fn string(&self, text: &str) -> Result<Value, Problem> {
        self.allocate(size_of::<Value>() + text.len())?;
        Ok(text.into())
    }

    /// Counts the memory for `value` as text, and converts it.
    pub(super) fn text<'v>(&self, value: &'v Value) -> Result<Cow<'v, str>, Problem> {
        self.weigh(value, 0)?;
        Ok(as_text(value))
    }

    pub(super) fn compile(&self, text: &str, usage: RegexUse) -> Result<Rc<Pattern>, Problem> {
        self.scan(text)?;
        let mut latest = self.latest_pattern.borrow_mut();
        if let Some((source, pattern)) = &*latest
            && source == text
            && pattern.usage() == usage
        {
            return Ok(Rc::clone(pattern));
        }
        self.spend(STEPS_TO_COMPILE)?;
        let pattern = Rc::new(Pattern::new(text, usage)?);
        *latest = Some((text.to_owned(), Rc::clone(&pattern)));
        Ok(pattern)
    }

    fn weigh(&self, value: &Value, depth: usize) -> Result<(), Problem> {
        if depth > MAX_NESTING {
            return Err(Problem::TooDeep);
        }
        self.allocate(size_of::<Value>() + value.as_str().map_or(0, str::len))?;
        match value {
            Value::Array(items) => items.iter().try_for_each(|item| self.weigh(item, depth + 1)),
            Value::Object(map) => map.iter().try_for_each(|(key, item)| {
                self.allocate(size_of::<String>() + key.len())?;
                self.weigh(item, depth + 1)
            }),
            _ => Ok(()),
        }
    }
}
