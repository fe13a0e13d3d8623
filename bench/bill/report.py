"""The trials as Markdown tables."""

from itertools import pairwise

from prices import Usage
from trial import Trial


def bills(trials: list[Trial]) -> str:
    ours = {(t.workload, t.model): t.dollars for t in trials if t.client == "callboard"}
    rows = []
    for trial in trials:
        our_bill = ours.get((trial.workload, trial.model))
        is_compared = trial.client != "callboard" and not trial.faults
        rows.append(
            [
                *_names(trial),
                f"${trial.dollars:.3f}" + (" (failed)" if trial.faults else ""),
                "" if trial.meter is None else f"${trial.meter:.3f}",
                f"{our_bill / trial.dollars:.2f}" if our_bill and is_compared else "",
                f"{trial.found}/{trial.needed}" if trial.needed else "",
                str(trial.repeated) if trial.needed else "",
                str(trial.hidden) if trial.needed else "",
            ]
        )
    head = ["Bill", "Own meter", "Callboard pays", "Facts found", "Called twice", "Hidden"]
    return _table(head, rows)


def breakdown(trials: list[Trial]) -> str:
    """A rewrite is a request that could not read all that the one before it had cached."""
    rows = []
    for trial in trials:
        bill = trial.bill
        cached = [usage for usage in bill if usage.read or usage.written]
        rewrites = [now for last, now in pairwise(cached) if now.read < last.read + last.written]
        parts = [
            [Usage(read=usage.read) for usage in bill],
            [_writes(usage) for usage in bill],
            [_writes(usage) for usage in rewrites],
            [Usage(fresh=usage.fresh) for usage in bill],
            [Usage(output=usage.output) for usage in bill],
        ]
        counts = [len(bill), len(rewrites), trial.read_backs, trial.summaries]
        dollars = [f"${sum(map(trial.model.cost, part)):.3f}" for part in parts]
        rows.append([*_names(trial), *dollars, *map(str, counts)])
    head = ["Reads", "Writes", "Of them in rewrites", "Uncached", "Output"]
    return _table([*head, "Requests", "Rewrites", "Read-backs", "Summaries"], rows)


def _writes(usage: Usage) -> Usage:
    return Usage(written_5m=usage.written_5m, written_1h=usage.written_1h)


def _names(trial: Trial) -> list[str]:
    return [f"`{trial.workload}`", trial.model.name, f"{trial.client} {trial.setting}".strip()]


def _table(figures: list[str], rows: list[list[str]]) -> str:
    head = ["Workload", "Model", "Client", *figures]
    lines = [f"| {' | '.join(row)} |" for row in [head, *rows]]
    lines.insert(1, "|---|---|---|" + "--:|" * len(figures))
    return "\n".join(lines)
