//! The permitted methods, and what they do on lists, maps and numbers.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use serde_json::value::Index;
use serde_json::{Map, Value};

use super::meter::Meter;
use super::operators::{Operator, compare, equal, position};
use super::{EvalResult, text};
use crate::expr::error::Problem;
use crate::expr::{as_text, kind_of};
use crate::suggest::did_you_mean;
use crate::wording::excerpt;

macro_rules! methods {
    ($($method:ident $name:literal $arguments:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Method { $($method),* }

        const METHODS: &[(Method, &str, RangeInclusive<usize>)] =
            &[$((Method::$method, $name, $arguments)),*];

        impl Method {
            fn name(self) -> &'static str {
                match self { $(Self::$method => $name),* }
            }
        }
    };
}

methods! {
    Abs "abs" 0..=0,
    BooleanValue "booleanValue" 0..=0,
    CharAt "charAt" 1..=1,
    CompareTo "compareTo" 1..=1,
    Contains "contains" 1..=1,
    ContainsKey "containsKey" 1..=1,
    ContainsValue "containsValue" 1..=1,
    DoubleValue "doubleValue" 0..=0,
    EndsWith "endsWith" 1..=1,
    Equals "equals" 1..=1,
    EqualsIgnoreCase "equalsIgnoreCase" 1..=1,
    Get "get" 1..=1,
    GetOrDefault "getOrDefault" 2..=2,
    HashCode "hashCode" 0..=0,
    IndexOf "indexOf" 1..=2,
    IntValue "intValue" 0..=0,
    IsBlank "isBlank" 0..=0,
    IsEmpty "isEmpty" 0..=0,
    IsPresent "isPresent" 0..=0,
    IsUnder "isUnder" 1..=1,
    KeySet "keySet" 0..=0,
    LastIndexOf "lastIndexOf" 1..=1,
    Length "length" 0..=0,
    LongValue "longValue" 0..=0,
    Matches "matches" 1..=1,
    Max "max" 1..=1,
    Min "min" 1..=1,
    OrElse "orElse" 1..=1,
    Size "size" 0..=0,
    Split "split" 1..=1,
    StartsWith "startsWith" 1..=1,
    Strip "strip" 0..=0,
    Substring "substring" 1..=2,
    ToLowerCase "toLowerCase" 0..=0,
    ToString "toString" 0..=0,
    ToUpperCase "toUpperCase" 0..=0,
    Trim "trim" 0..=0,
    Values "values" 0..=0,
}

/// A method's result. It is `None` when the receiver's type has no such method.
pub(super) type MethodResult = Result<Option<Value>, Problem>;

impl Method {
    pub(super) fn find(name: &str, arguments: usize) -> Result<Self, String> {
        let Some((method, _, takes)) = METHODS.iter().find(|(_, known, _)| *known == name) else {
            let hint = did_you_mean(name, METHODS.iter().map(|(_, known, _)| *known));
            return Err(format!("unknown method '{}'{hint}", excerpt(name)));
        };
        match (*takes.start(), *takes.end()) {
            _ if takes.contains(&arguments) => Ok(*method),
            (1, 1) => Err(format!("{name}() takes 1 argument, not {arguments}")),
            (n, most) if n == most => Err(format!("{name}() takes {n} arguments, not {arguments}")),
            (n, most) => Err(format!("{name}() takes {n} or {most} arguments, not {arguments}")),
        }
    }

    pub(super) fn call<'a>(
        self,
        receiver: Cow<'a, Value>,
        mut arguments: Vec<Cow<'a, Value>>,
        meter: &Meter,
    ) -> EvalResult<'a> {
        // These hand back a value that exists already, and so can borrow it.
        let found = match (self, &*receiver, arguments.as_slice()) {
            (Self::Get, Value::Array(_) | Value::Object(_), [key]) => {
                return index(receiver, key, meter);
            }
            (Self::GetOrDefault, Value::Object(_), [key, _]) => {
                field(receiver, &*key_text(key, meter)?).ok()
            }
            (Self::OrElse, value, _) => (!value.is_null()).then_some(receiver),
            _ => return self.compute(&receiver, &arguments, meter).map(Cow::Owned),
        };
        Ok(found.or(arguments.pop()).unwrap_or_default())
    }

    fn compute(
        self,
        receiver: &Value,
        arguments: &[Cow<'_, Value>],
        meter: &Meter,
    ) -> Result<Value, Problem> {
        let answer = match (self, receiver, arguments) {
            (Self::IsPresent, ..) => Some((!receiver.is_null()).into()),
            (_, Value::Null, _) => None,
            (Self::Equals, _, [other]) => Some(equal(receiver, other, meter)?.into()),
            (Self::ToString, ..) => Some(meter.text(receiver)?.into()),
            (Self::HashCode, ..) => Some(text::hash(&meter.text(receiver)?).into()),
            (Self::CompareTo, _, [other]) => {
                let order = compare(receiver, other, meter)?;
                Some((order.ok_or(Problem::expected(kind_of(receiver), other))? as i8).into())
            }
            (_, Value::Bool(_), _) => (self == Self::BooleanValue).then(|| receiver.clone()),
            (_, Value::Number(_), _) => self.on_number(receiver, arguments, meter)?,
            (_, Value::String(string), _) => text::call(self, string, arguments, meter)?,
            (_, Value::Array(items), _) => self.on_list(items, arguments, meter)?,
            (_, Value::Object(map), _) => self.on_map(map, arguments, meter)?,
        };
        answer.ok_or_else(|| Problem::Receiver { method: self.name(), receiver: kind_of(receiver) })
    }

    fn on_number(
        self,
        number: &Value,
        arguments: &[Cow<'_, Value>],
        meter: &Meter,
    ) -> MethodResult {
        let float = number.as_f64().unwrap_or_default();
        Ok(Some(match (self, arguments) {
            (Self::DoubleValue, _) => float.into(),
            (Self::IntValue | Self::LongValue, _) => {
                let truncated = || i64::try_from(float as i128).ok();
                number.as_i64().or_else(truncated).ok_or(Problem::Overflow)?.into()
            }
            (Self::Abs, _) if float < 0.0 => {
                Operator::Subtract.apply(Cow::Owned(0.into()), number, meter)?
            }
            (Self::Abs, _) => number.clone(),
            (Self::Max | Self::Min, [other]) => {
                let order = compare(number, other, meter)?.filter(|_| other.is_number());
                let smaller = order.ok_or(Problem::expected("a number", other))?.is_lt();
                if smaller == (self == Self::Min) { number } else { other }.clone()
            }
            _ => return Ok(None),
        }))
    }

    fn on_list(self, items: &[Value], arguments: &[Cow<'_, Value>], meter: &Meter) -> MethodResult {
        let each = items.iter().enumerate();
        Ok(Some(match (self, arguments) {
            (Self::Size | Self::Length, _) => items.len().into(),
            (Self::IsEmpty, _) => items.is_empty().into(),
            (Self::Contains, [wanted]) => search(each, wanted, meter)?.is_some().into(),
            (Self::IndexOf, [wanted]) => found_at(search(each, wanted, meter)?),
            (Self::LastIndexOf, [wanted]) => found_at(search(each.rev(), wanted, meter)?),
            _ => return Ok(None),
        }))
    }

    fn on_map(
        self,
        map: &Map<String, Value>,
        arguments: &[Cow<'_, Value>],
        meter: &Meter,
    ) -> MethodResult {
        Ok(Some(match (self, arguments) {
            (Self::Size, _) => map.len().into(),
            (Self::IsEmpty, _) => map.is_empty().into(),
            (Self::ContainsKey, [key]) => map.contains_key(&*key_text(key, meter)?).into(),
            (Self::ContainsValue, [wanted]) => {
                search(map.values().enumerate(), wanted, meter)?.is_some().into()
            }
            (Self::KeySet, _) => {
                map.keys().map(|key| meter.string(key)).collect::<Result<_, _>>()?
            }
            (Self::Values, _) => map
                .values()
                .map(|item| meter.keep(Cow::Borrowed(item)))
                .collect::<Result<_, _>>()?,
            _ => return Ok(None),
        }))
    }
}

fn search<'v>(
    items: impl Iterator<Item = (usize, &'v Value)>,
    wanted: &Value,
    meter: &Meter,
) -> Result<Option<usize>, Problem> {
    for (position, item) in items {
        if equal(item, wanted, meter)? {
            return Ok(Some(position));
        }
    }
    Ok(None)
}

pub(super) fn found_at(position: Option<usize>) -> Value {
    position.map_or(Value::from(-1), Value::from)
}

/// JSON keys are text, so a number finds the key that spells it.
fn key_text<'k>(key: &'k Value, meter: &Meter) -> Result<Cow<'k, str>, Problem> {
    if key.is_array() || key.is_object() {
        return Err(Problem::expected("a key", key));
    }
    let text = as_text(key);
    meter.scan(&text).map(|()| text)
}

/// The value under `key`. If there is none, the error hands `whole` back.
pub(super) fn field(
    mut whole: Cow<'_, Value>,
    key: impl Index,
) -> Result<Cow<'_, Value>, Cow<'_, Value>> {
    let part = match &mut whole {
        Cow::Borrowed(value) => (*value).get(key).map(Cow::Borrowed),
        Cow::Owned(value) => value.get_mut(key).map(|part| Cow::Owned(part.take())),
    };
    part.ok_or(whole)
}

/// `whole[key]`. A missing key is null, but a position out of range is an error.
pub(super) fn index<'a>(whole: Cow<'a, Value>, key: &Value, meter: &Meter) -> EvalResult<'a> {
    match &*whole {
        Value::Object(_) => Ok(field(whole, &*key_text(key, meter)?).unwrap_or_default()),
        Value::Array(items) => {
            let position = position(key, 0..items.len(), items.len())?;
            Ok(field(whole, position).unwrap_or_default())
        }
        Value::String(_) => {
            Method::CharAt.compute(&whole, &[Cow::Borrowed(key)], meter).map(Cow::Owned)
        }
        other => Err(Problem::expected("a map, list or string to index", other)),
    }
}
