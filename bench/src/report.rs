//! The outcomes as JSON, or as the Markdown tables of `docs/performance.md`.

use serde_json::{Value, json};

use crate::compare::Outcome;
use crate::workloads::{Client, Job};

const BESIDE_PEERS: &str = "\
| Workload | Unit | Callboard | Inside actix | At ten times the size | Peer | Theirs | Ratio | Must reach |
|---|---|--:|--:|--:|---|--:|--:|---|";
const ALONE: &str = "\
| Workload | Unit | Callboard | Inside actix | At ten times the size |
|---|---|--:|--:|--:|";

struct Comparison {
    peer: &'static str,
    theirs: f64,
    ratio: f64,
    must_reach: Option<f64>,
}

fn comparisons(outcome: &Outcome) -> impl Iterator<Item = Comparison> {
    outcome.workload.peers.iter().zip(&outcome.theirs).map(|(&(peer, must_reach), &theirs)| {
        let peer = match peer {
            Client::AsyncOpenai if outcome.workload.job == Job::Agent => "async-openai + rmcp",
            Client::AsyncOpenai => "async-openai",
            Client::Rig => "rig",
            Client::Rmcp => "rmcp",
            Client::Socket => "bare socket",
            Client::Langgraph => "LangGraph",
            Client::Callboard | Client::InsideActix => "Callboard",
        };
        Comparison { peer, theirs, ratio: outcome.figure.ratio(outcome.ours, theirs), must_reach }
    })
}

/// A row for each peer of each outcome. With no peer there is one row, with nulls.
pub fn json(outcomes: &[Outcome]) -> String {
    let row = |outcome: &Outcome, beside: Option<&Comparison>| {
        json!({
            "workload": outcome.workload.name,
            "peer": beside.map(|c| c.peer),
            "ours": outcome.ours,
            "theirs": beside.map(|c| c.theirs),
            "unit": outcome.figure.unit(),
            "ratio": beside.map(|c| c.ratio),
            "mustReach": beside.and_then(|c| c.must_reach),
            "oursFromAnotherThread": outcome.workload.job.is_embedded().then_some(outcome.ours),
            "oursInsideActix": outcome.inside_actix,
            "oursTenfold": outcome.tenfold,
        })
    };
    let mut rows = Vec::new();
    for outcome in outcomes {
        rows.extend(comparisons(outcome).map(|beside| row(outcome, Some(&beside))));
        rows.extend(outcome.theirs.is_empty().then(|| row(outcome, None)));
    }
    format!("{:#}", Value::Array(rows))
}

pub fn markdown(outcomes: &[Outcome]) -> String {
    let mut beside_peers = vec![BESIDE_PEERS.to_owned()];
    let mut alone = vec![ALONE.to_owned()];
    for outcome in outcomes {
        let ours = our_cells(outcome);
        for (place, comparison) in comparisons(outcome).enumerate() {
            let ours = if place == 0 { &ours } else { "| | | | | |" };
            beside_peers.push(format!("{ours} {}", their_cells(&comparison)));
        }
        alone.extend(outcome.theirs.is_empty().then_some(ours));
    }
    let tables = [beside_peers, alone].into_iter().filter(|lines| lines.len() > 1);
    Vec::from_iter(tables.map(|lines| lines.join("\n"))).join("\n\n")
}

fn our_cells(outcome: &Outcome) -> String {
    let Outcome { workload, figure, ours, inside_actix, tenfold, .. } = outcome;
    let inside_actix = inside_actix.map(rounded).unwrap_or_default();
    let tenfold = tenfold.map(|value| format!("{} ({:.1}x)", rounded(value), value / ours));
    let name = workload.name;
    let unit = figure.unit();
    let tenfold = tenfold.unwrap_or_default();
    format!("| `{name}` | {unit} | {} | {inside_actix} | {tenfold} |", rounded(*ours))
}

fn their_cells(&Comparison { peer, theirs, ratio, must_reach }: &Comparison) -> String {
    let verdict = |least| format!("{least}: {}", if ratio >= least { "met" } else { "missed" });
    let verdict = must_reach.map(verdict).unwrap_or_default();
    format!("{peer} | {} | **{}** | {verdict} |", rounded(theirs), rounded(ratio))
}

fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&bound| value < bound).count();
    format!("{value:.decimals$}")
}
