//! Comparing a call's arguments with those that a script or a test has written down.

use serde_json::Value;

use crate::secret::could_mask_to;

/// Whether `actual` is `written`, where a mask stands for any text, and `7` is `7.0`.
pub(super) fn equals(written: &Value, actual: &Value) -> bool {
    fits(written, actual, false)
}

/// As [`equals`], but the objects in `actual` may have more entries.
pub(crate) fn includes(written: &Value, actual: &Value) -> bool {
    fits(written, actual, true)
}

fn fits(written: &Value, actual: &Value, allows_more: bool) -> bool {
    match (written, actual) {
        (Value::String(written), Value::String(actual)) => could_mask_to(actual, written),
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            a.as_f64() == b.as_f64()
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| fits(a, b, allows_more))
        }
        (Value::Object(a), Value::Object(b)) => {
            let is_there = |(key, a)| b.get(key).is_some_and(|b| fits(a, b, allows_more));
            (allows_more || a.len() == b.len()) && a.iter().all(is_there)
        }
        _ => written == actual,
    }
}
