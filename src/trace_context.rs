//! W3C Trace Context: where a run stands in a trace that spans several programs.

use serde::{Deserialize, Serialize};

use crate::digest;

const SAMPLED: u8 = 1;
/// The standard lets a longer `tracestate` be dropped.
const LONGEST_STATE: usize = 512;

/// A span of another program, for [`RunOptions::trace_parent`](crate::RunOptions::trace_parent).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceContext {
    /// Always of version `00`.
    traceparent: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tracestate: Option<String>,
}

impl TraceContext {
    /// Reads the two headers of these names. It gives `None` if `traceparent` is not valid, in which case
    /// the standard has a new trace begin.
    pub fn parse(traceparent: &str, tracestate: Option<&str>) -> Option<Self> {
        let is_hex = |text: &str, digits| {
            text.len() == digits
                && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        };
        let is_id =
            |text: &str, digits| is_hex(text, digits) && text.bytes().any(|byte| byte != b'0');
        let fields = Vec::from_iter(traceparent.trim().splitn(5, '-'));
        let [version, trace, span, flags, ref later @ ..] = fields[..] else { return None };
        let is_known =
            is_hex(version, 2) && version != "ff" && (version != "00" || later.is_empty());
        let tracestate = tracestate.filter(|state| (1..=LONGEST_STATE).contains(&state.len()));
        (is_known && is_id(trace, 32) && is_id(span, 16) && is_hex(flags, 2)).then(|| Self {
            traceparent: format!("00-{trace}-{span}-{flags}"),
            tracestate: tracestate.map(String::from),
        })
    }

    /// The span called `name` in a run's trace. Its ids follow from the run's, so every process that
    /// drives the run arrives at the same ones.
    pub(crate) fn of_span(run: &str, parent: Option<&Self>, name: &str) -> Self {
        let own_trace = || digest::full(run)[..32].to_owned();
        let trace = parent.map_or_else(own_trace, |parent| parent.trace_id().into());
        let span = &digest::short(&[run, name])[..16];
        Self {
            traceparent: format!("00-{trace}-{span}-{SAMPLED:02x}"),
            tracestate: parent.and_then(|parent| parent.tracestate.clone()),
        }
    }

    pub(crate) fn trace_id(&self) -> &str {
        self.field(1)
    }

    pub(crate) fn span_id(&self) -> &str {
        self.field(2)
    }

    /// Whether the program that sent it records this trace.
    pub(crate) fn is_sampled(&self) -> bool {
        u8::from_str_radix(self.field(3), 16).is_ok_and(|flags| flags & SAMPLED != 0)
    }

    fn field(&self, place: usize) -> &str {
        self.traceparent.split('-').nth(place).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: &str = "0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331";

    #[test]
    fn a_later_version_is_read_as_far_as_it_is_known() {
        let later = TraceContext::parse(&format!("01-{IDS}-02-more"), None).unwrap();
        assert_eq!(
            (later.traceparent.as_str(), later.is_sampled()),
            (&*format!("00-{IDS}-02"), false)
        );
    }

    #[test]
    fn an_invalid_header_is_no_parent() {
        for header in [
            String::new(),
            format!("00-{IDS}"),
            format!("00-{IDS}-01-more"),
            format!("ff-{IDS}-01"),
            format!("00-{}-01", IDS.to_uppercase()),
            format!("00-{}-b7ad6b7169203331-01", "0".repeat(32)),
        ] {
            assert_eq!(TraceContext::parse(&header, None), None, "{header}");
        }
    }
}
