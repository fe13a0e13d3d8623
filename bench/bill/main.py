"""Prints what Callboard and its peers would pay Anthropic for the same work."""

import argparse
import os
import sys
from pathlib import Path

import report
from clients import Callboard, Peer, install_peers
from jobs import JOBS
from prices import MODELS
from trial import Trial, run_job, run_rows

WORKLOADS = [*JOBS, "rows"]
# How many results the harness keeps when it clears, and the thresholds that are tried for that.
# Three is its default, and eight is about what Callboard keeps in view.
TUNINGS = {
    "pydantic-ai": (3, [15_000, 20_000, 30_000, 45_000]),
    "pydantic-ai-keep-8": (8, [25_000, 30_000, 37_500, 45_000, 60_000]),
}
CLIENTS = ["callboard", "deepagents", *TUNINGS]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("--binary", type=Path, default=os.environ.get("CALLBOARD_BIN"), help="or CALLBOARD_BIN")
    option("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS, help="these workloads")
    option("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    option("--clients", nargs="+", choices=CLIENTS, default=CLIENTS)
    option("--python", type=Path, help="one that has the peers; by default they are installed")
    option("--breakdown", action="store_true", help="also print where the dollars go")
    options = parser.parse_args()
    if "callboard" in options.clients and not (options.binary and options.binary.is_file()):
        parser.error("--binary or CALLBOARD_BIN must name a callboard binary")
    return options


def variants(client: str, options: argparse.Namespace) -> list[Callboard | Peer]:
    """The set-ups of `client`, of which the cheapest counts."""
    if client == "callboard":
        return [Callboard(options.binary.resolve())]
    python = options.python.absolute() if options.python else install_peers()
    if client == "deepagents":
        return [Peer(client, python, "peer_deepagents.py")]
    kept, thresholds = TUNINGS[client]
    return [
        Peer(client, python, "peer_pydantic_ai.py", (kept, at), f"at {at:,}") for at in thresholds
    ]


def logged(trial: Trial) -> Trial:
    name = f"{trial.workload} {trial.model.name} {trial.client} {trial.setting}".strip()
    print(f"{name}: ${trial.dollars:.3f}", *trial.faults, sep="\n  FAULT: ", file=sys.stderr)
    return trial


def main() -> int:
    options = arguments()
    trials = []
    for workload in options.only:
        for model in (MODELS[name] for name in options.models):
            if workload in JOBS:
                for client in options.clients:
                    tried = [logged(run_job(v, workload, model)) for v in variants(client, options)]
                    trials.append(min(tried, key=lambda trial: (bool(trial.faults), trial.dollars)))
            elif "callboard" in options.clients:
                trials.append(logged(run_rows(Callboard(options.binary.resolve()), model)))
    print(report.bills(trials))
    if options.breakdown:
        print(f"\n{report.breakdown(trials)}")
    return int(any(trial.faults for trial in trials))


if __name__ == "__main__":
    sys.exit(main())
