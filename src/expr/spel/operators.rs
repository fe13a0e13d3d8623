//! Comparison, arithmetic and concatenation.

use std::borrow::Cow;
use std::cmp::Ordering;

use serde_json::{Number, Value};

use super::meter::Meter;
use crate::expr::error::Problem;
use crate::expr::kind_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

const SPELLINGS: [(Operator, &str, Option<&str>); 11] = [
    (Operator::Equal, "==", Some("eq")),
    (Operator::NotEqual, "!=", Some("ne")),
    (Operator::Less, "<", Some("lt")),
    (Operator::LessOrEqual, "<=", Some("le")),
    (Operator::Greater, ">", Some("gt")),
    (Operator::GreaterOrEqual, ">=", Some("ge")),
    (Operator::Add, "+", None),
    (Operator::Subtract, "-", None),
    (Operator::Multiply, "*", None),
    (Operator::Divide, "/", Some("div")),
    (Operator::Remainder, "%", Some("mod")),
];

impl Operator {
    pub(super) fn named(name: &str) -> Option<Self> {
        let found = SPELLINGS.iter().find(|(_, sign, word)| *sign == name || *word == Some(name));
        found.map(|(operator, ..)| *operator)
    }

    pub(super) fn apply(
        self,
        left: Cow<'_, Value>,
        right: &Value,
        meter: &Meter,
    ) -> Result<Value, Problem> {
        let order = || order_of(&left, right, meter)?.ok_or_else(|| self.mismatch(&left, right));
        match self {
            Self::Equal => equal(&left, right, meter).map(Value::Bool),
            Self::NotEqual => equal(&left, right, meter).map(|same| Value::Bool(!same)),
            Self::Less => order().map(|order| order.is_lt().into()),
            Self::LessOrEqual => order().map(|order| order.is_le().into()),
            Self::Greater => order().map(|order| order.is_gt().into()),
            Self::GreaterOrEqual => order().map(|order| order.is_ge().into()),
            Self::Add if left.is_string() || right.is_string() => concatenate(left, right, meter),
            Self::Add => self.calculate(&left, right, i128::checked_add, |a, b| a + b),
            Self::Subtract => self.calculate(&left, right, i128::checked_sub, |a, b| a - b),
            Self::Multiply => self.calculate(&left, right, i128::checked_mul, |a, b| a * b),
            Self::Divide | Self::Remainder if right.as_f64() == Some(0.0) => {
                Err(Problem::DivisionByZero)
            }
            Self::Divide => self.calculate(&left, right, i128::checked_div, |a, b| a / b),
            Self::Remainder => self.calculate(&left, right, i128::checked_rem, |a, b| a % b),
        }
    }

    fn calculate(
        self,
        left: &Value,
        right: &Value,
        on_integers: fn(i128, i128) -> Option<i128>,
        on_floats: fn(f64, f64) -> f64,
    ) -> Result<Value, Problem> {
        let result = match Numbers::of(left, right).ok_or_else(|| self.mismatch(left, right))? {
            Numbers::Integers(a, b) => {
                on_integers(a, b).and_then(|exact| i64::try_from(exact).ok()).map(Number::from)
            }
            Numbers::Floats(a, b) => Number::from_f64(on_floats(a, b)),
        };
        result.map(Value::Number).ok_or(Problem::Overflow)
    }

    fn mismatch(self, left: &Value, right: &Value) -> Problem {
        let spelling = SPELLINGS.iter().find(|(operator, ..)| *operator == self);
        let operator = spelling.map_or("", |(_, sign, _)| sign);
        let is_mixed =
            left.is_string() && right.is_number() || left.is_number() && right.is_string();
        let orders =
            matches!(self, Self::Less | Self::LessOrEqual | Self::Greater | Self::GreaterOrEqual);
        let advice = match (is_mixed, orders) {
            (false, true) if left.is_string() && right.is_string() => {
                "; only one is a number written as in 1300.5, and compareTo orders by letters"
            }
            (false, _) => "",
            (true, true) => "; the text is not a number written as in 1300.5",
            (true, false) => "; convert the text first, as in ${start.amount:double}",
        };
        Problem::Operands { operator, left: kind_of(left), right: kind_of(right), advice }
    }
}

/// Two numbers in the narrowest type that suits both.
enum Numbers {
    Integers(i128, i128),
    Floats(f64, f64),
}

impl Numbers {
    fn of(left: &Value, right: &Value) -> Option<Self> {
        let left = left.as_number()?;
        let right = right.as_number()?;
        Some(match left.as_i128().zip(right.as_i128()) {
            Some((a, b)) => Self::Integers(a, b),
            None => Self::Floats(left.as_f64()?, right.as_f64()?),
        })
    }
}

/// Refuses `+` on a number and numeric text. A CSV cell is text, so `cell + 1` would otherwise give
/// `'1501'` where 151 was meant.
pub(super) fn check_sum(left: &Value, right: &Value, meter: &Meter) -> Result<(), Problem> {
    match (left, right) {
        (Value::String(text), Value::Number(_)) | (Value::Number(_), Value::String(text)) => {
            number_in(text, meter)?.map_or(Ok(()), |_| Err(Problem::SumOrJoin))
        }
        _ => Ok(()),
    }
}

fn concatenate(left: Cow<'_, Value>, right: &Value, meter: &Meter) -> Result<Value, Problem> {
    let mut text = match left {
        Cow::Owned(Value::String(text)) => text,
        other => meter.text(&other)?.into_owned(),
    };
    text.push_str(&meter.text(right)?);
    Ok(text.into())
}

/// Equality at any depth, under which 1 equals 1.0.
pub(super) fn equal(left: &Value, right: &Value, meter: &Meter) -> Result<bool, Problem> {
    meter.spend(1)?;
    match (left, right) {
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            all(a.iter().zip(b).map(|(a, b)| equal(a, b, meter)))
        }
        (Value::Object(a), Value::Object(b)) if a.len() == b.len() => {
            all(a.iter().map(|(key, a)| {
                meter.scan(key)?;
                b.get(key).map_or(Ok(false), |b| equal(a, b, meter))
            }))
        }
        _ => Ok(compare(left, right, meter)? == Some(Ordering::Equal)),
    }
}

fn all(mut checks: impl Iterator<Item = Result<bool, Problem>>) -> Result<bool, Problem> {
    checks.find(|check| !matches!(check, Ok(true))).unwrap_or(Ok(true))
}

/// The order for `<`, `<=`, `>` and `>=`. Unlike in [`compare`], null has no order, so a missing
/// amount is not taken for a small one. Two numeric strings compare as numbers, so `'150'` is above
/// `'99'`.
fn order_of(left: &Value, right: &Value, meter: &Meter) -> Result<Option<Ordering>, Problem> {
    match (left, right) {
        (Value::Null, _) | (_, Value::Null) => Ok(None),
        (Value::String(a), Value::String(b)) => {
            match (number_in(a, meter)?, number_in(b, meter)?) {
                (Some(a), Some(b)) => compare(&a, &b, meter),
                (None, None) => compare(left, right, meter),
                _ => Ok(None),
            }
        }
        _ => compare(left, right, meter),
    }
}

/// `None` for values that have no order. As in SpEL, null comes before everything else.
pub(super) fn compare(
    left: &Value,
    right: &Value,
    meter: &Meter,
) -> Result<Option<Ordering>, Problem> {
    Ok(match (left, right) {
        (Value::Null, _) | (_, Value::Null) => Some(right.is_null().cmp(&left.is_null())),
        (Value::Bool(a), Value::Bool(b)) => Some(a.cmp(b)),
        (Value::String(a), Value::String(b)) => {
            meter.scan(if a.len() < b.len() { a } else { b })?;
            Some(a.cmp(b))
        }
        // Numeric text compares as a number. A CSV cell is text, and `cell == 150` should be true.
        (Value::String(text), Value::Number(_)) => match number_in(text, meter)? {
            Some(number) => compare(&number, right, meter)?,
            None => None,
        },
        (Value::Number(_), Value::String(_)) => compare(right, left, meter)?.map(Ordering::reverse),
        _ => Numbers::of(left, right).and_then(|numbers| match numbers {
            Numbers::Integers(a, b) => Some(a.cmp(&b)),
            Numbers::Floats(a, b) => a.partial_cmp(&b),
        }),
    })
}

fn number_in(text: &str, meter: &Meter) -> Result<Option<Value>, Problem> {
    meter.scan(text)?;
    let text = text.trim();
    let whole = text.parse().ok().and_then(Number::from_i128);
    Ok(whole.or_else(|| Number::from_f64(text.parse().ok()?)).map(Value::Number))
}

pub(super) fn boolean(value: &Value) -> Result<bool, Problem> {
    value.as_bool().ok_or_else(|| Problem::expected("true or false", value))
}

pub(super) fn string(value: &Value) -> Result<&str, Problem> {
    value.as_str().ok_or_else(|| Problem::expected("a string", value))
}

pub(super) fn integer(value: &Value) -> Result<i64, Problem> {
    value.as_i64().ok_or_else(|| Problem::expected("an integer", value))
}

/// `index` as a position within `allowed`, in something `length` long.
pub(super) fn position(
    index: &Value,
    allowed: std::ops::Range<usize>,
    length: usize,
) -> Result<usize, Problem> {
    let index = integer(index)?;
    let position = usize::try_from(index).ok().filter(|position| allowed.contains(position));
    position.ok_or(Problem::OutOfRange { index, length })
}
