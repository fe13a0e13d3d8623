//! Ids for runs.

use crate::timestamp::Timestamp;

/// A new id. Ids sort by the time at which they were made, which keeps a store's index compact.
pub(crate) fn fresh() -> String {
    format!("{:011x}{:013x}", Timestamp::now().as_millis(), crate::random::u64() >> 12)
}
