//! `BRANCH`: the message as it is, on the port that its content picks.

use serde_json::Value;

use super::flow::Pure;
use super::{DECISION_KEY, lift_rejection};
use crate::actors::host::{Context, Node, Options, Output, parse};
use crate::expr::{ExprError, Expression, as_text};
use crate::failure::Failure;
use crate::message::Message;

/// Each case with its port, in file order.
enum Cases {
    ByValue { selector: Expression, cases: Vec<(String, String)> },
    ByPredicate(Vec<(Expression, String)>),
}

impl Cases {
    fn read(options: &mut Options<'_>, cases: Vec<(String, String)>) -> Option<Self> {
        let modes = [("SELECT_KEY", false), ("EXPRESSION", true)];
        if options.fixed("mode", |key, value| parse::one_of(key, value, &modes)) != Some(true) {
            options.mandatory("selector");
            return Some(Self::ByValue { selector: options.expression("selector")?, cases });
        }
        options.refuse("selector", "has no effect in mode EXPRESSION");
        let parse =
            |(test, port): (String, _)| Some((options.expression_in("cases", &test.into())?, port));
        Some(Self::ByPredicate(cases.into_iter().filter_map(parse).collect()))
    }

    fn reads_decision(&self) -> bool {
        match self {
            Self::ByValue { selector, .. } => selector.reads_metadata(DECISION_KEY),
            Self::ByPredicate(cases) => {
                cases.iter().any(|(test, _)| test.reads_metadata(DECISION_KEY))
            }
        }
    }

    fn matching(&self, all: bool, cx: &Context) -> Result<Vec<&String>, ExprError> {
        let mut ports = Vec::new();
        match self {
            Self::ByValue { selector, cases } => {
                let value = selector.eval(cx)?;
                let whole = value.as_number().and_then(|number| number.as_i128());
                let is_value = |case: &str| match whole.zip(case.parse::<i128>().ok()) {
                    // Long ids differ in digits that a float does not keep.
                    Some((value, case)) => value == case,
                    None => {
                        case == as_text(&value)
                            || value.as_f64().is_some_and(|n| case.parse() == Ok(n))
                    }
                };
                ports.extend(cases.iter().find(|(case, _)| is_value(case)).map(|(_, port)| port));
            }
            Self::ByPredicate(cases) => {
                for (test, port) in cases {
                    if (all || ports.is_empty()) && test.test(cx)? && !ports.contains(&port) {
                        ports.push(port);
                    }
                }
            }
        }
        Ok(ports)
    }
}

pub(super) fn read(options: &mut Options<'_>) -> Option<impl Node + use<>> {
    options.mandatory("cases");
    let cases = options.fixed("cases", parse_cases).unwrap_or_default();
    let mut ports: Vec<_> = cases.iter().map(|(_, port)| port.clone()).collect();
    options.parsed.ports_needing_edges.clone_from(&ports);
    let default_port = options.fixed("defaultPort", parse::text);
    let error_port = options.fixed("errorPort", parse::text);
    ports.extend(default_port.iter().chain(&error_port).cloned());
    ports.sort();
    ports.dedup();
    let all = options.dynamic_or("allowMultipleMatches", parse::boolean, false);
    let strict = options.dynamic_or("strictMode", parse::boolean, true);
    let cases = Cases::read(options, cases)?;
    let reads_decision = cases.reads_decision();
    options.parsed.routes_decisions = reads_decision;
    let process = move |message: &Message, cx: &Context| {
        let unmatched = || Failure::invalid("no case matches, and there is no defaultPort");
        let ports = match cases.matching(all.value(cx)?, cx) {
            Ok(ports) if !ports.is_empty() => Ok(ports),
            Ok(_) if default_port.is_none() && strict.value(cx)? => Err(unmatched()),
            Ok(_) => Ok(Vec::from_iter(&default_port)),
            Err(error) => Err(error.into()),
        };
        let mut message = message.clone();
        if reads_decision && ports.is_ok() {
            lift_rejection(&mut message.metadata);
        }
        let ports =
            ports.or_else(|failure| error_port.as_ref().map(|port| vec![port]).ok_or(failure))?;
        Ok(ports.into_iter().map(|port| Output::on(port.clone(), message.clone())).collect())
    };
    Some(Pure(process, ports))
}

fn parse_cases(key: &str, value: &Value) -> Result<Vec<(String, String)>, String> {
    let port = |(case, port)| Ok((case, parse::text("a case's port", &port)?));
    parse::map(key, value)?.into_iter().map(port).collect()
}
