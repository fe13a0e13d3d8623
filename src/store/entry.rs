//! Small records that need no table of their own, such as a schedule's state or an unsent notice.

use crate::timestamp::Timestamp;

/// A value under a key. The store does not look inside it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub kind: &'static str,
    /// Unique within the kind. In a kind that is listed, it has to be short and free of NUL, so
    /// users' text goes in as a digest.
    pub key: String,
    /// When the entry needs attention. It is kept as given, whatever the store's own clock says.
    pub due_at: Option<Timestamp>,
    /// JSON text.
    pub value: String,
}

/// Picks among the entries of one kind.
#[derive(Clone, Debug)]
pub(crate) enum EntryFilter {
    /// Those whose key starts with this, in the order of their keys.
    Prefix(String),
    /// Those that are due at this time or earlier, the earliest first.
    DueBy(Timestamp),
}

/// A change to an entry, to be made only if its value is still the one that was read.
#[derive(Clone, Debug)]
pub(crate) enum Swap {
    /// With no `expected` value, there must be no entry under the key yet.
    Put {
        entry: Entry,
        expected: Option<String>,
    },
    Delete(Entry),
}

impl Swap {
    /// Adds an entry whose key has to be free.
    pub(crate) fn add(entry: Entry) -> Self {
        Self::Put { entry, expected: None }
    }

    pub(super) fn entry(&self) -> &Entry {
        match self {
            Self::Put { entry, .. } | Self::Delete(entry) => entry,
        }
    }

    pub(super) fn expected(&self) -> Option<&str> {
        match self {
            Self::Put { expected, .. } => expected.as_deref(),
            Self::Delete(entry) => Some(&entry.value),
        }
    }
}
