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
# The harness keeps three results by default. Eight is about what Callboard keeps in view.
RESULTS_KEPT = {"pydantic-ai": 3, "pydantic-ai-keep-8": 8}
CLIENTS = ["callboard", "deepagents", *RESULTS_KEPT]
THRESHOLDS = [15_000, 20_000, 30_000, 45_000]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("--binary", type=Path, default=os.environ.get("CALLBOARD_BIN"), help="or CALLBOARD_BIN")
    option("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS, help="these workloads")
    option("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    option("--clients", nargs="+", choices=CLIENTS, default=CLIENTS)
    option("--thresholds", nargs="+", type=int, default=THRESHOLDS, help="to try on pydantic-ai")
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
    return [
        Peer(client, python, "peer_pydantic_ai.py", (RESULTS_KEPT[client], at), f"at {at:,}")
        for at in options.thresholds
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
