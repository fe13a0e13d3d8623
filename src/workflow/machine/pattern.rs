//! Which states a step starts from.

#[derive(Debug, PartialEq)]
pub(super) enum Pattern {
    /// `a`, or `a|b|c`.
    Named(Vec<String>),
    Any,
    Except(String),
    Compared(Comparison, f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Comparison {
    AtLeast,
    AtMost,
    Above,
    Below,
}

const COMPARISONS: [(&str, Comparison); 4] = [
    (">=", Comparison::AtLeast),
    ("<=", Comparison::AtMost),
    (">", Comparison::Above),
    ("<", Comparison::Below),
];

pub(super) fn refuse_jexl(text: &str) -> Result<(), String> {
    let refusal = "jexl: is not supported; use a step's `when` for a condition";
    if text.starts_with("jexl:") { Err(refusal.into()) } else { Ok(()) }
}

impl Pattern {
    /// The first rule that applies decides, so `!a|b` is every state but one called `a|b`.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        refuse_jexl(text)?;
        let compared =
            COMPARISONS.iter().find_map(|(sign, is)| Some((*is, text.strip_prefix(sign)?)));
        Ok(match (text.strip_prefix('!'), compared) {
            _ if text == "*" => Self::Any,
            (Some(name), _) => Self::Except(name.into()),
            _ if text.contains('|') => {
                Self::Named(text.split('|').map(|name| name.trim().into()).collect())
            }
            (_, Some((comparison, bound))) => {
                let bound = number(bound).ok_or(format!("'{text}' must compare with a number"))?;
                Self::Compared(comparison, bound)
            }
            _ => Self::Named(vec![text.into()]),
        })
    }

    pub(super) fn matches(&self, state: &str) -> bool {
        match self {
            Self::Named(names) => names.iter().any(|name| name == state),
            Self::Any => true,
            Self::Except(name) => name != state,
            Self::Compared(comparison, bound) => number(state).is_some_and(|n| match comparison {
                Comparison::AtLeast => n >= *bound,
                Comparison::AtMost => n <= *bound,
                Comparison::Above => n > *bound,
                Comparison::Below => n < *bound,
            }),
        }
    }
}

/// Words such as `inf` are names, not numbers.
fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}
