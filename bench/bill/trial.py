"""One client on one workload, against a mock of its own."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from archive import repeated_calls
from clients import Callboard, Failed, Peer
from jobs import JOBS
from prices import Model, Usage
from prose import prose
from provider import Provider, serving
from script import Script

ROWS = 500
SHARED_TOKENS = 6000
METER_TOLERANCE = 0.01


@dataclass
class Trial:
    workload: str
    model: Model
    client: str
    setting: str = ""
    bill: list[Usage] = field(default_factory=list)
    meter: float | None = None
    found: int = 0
    needed: int = 0
    repeated: int = 0
    read_backs: int = 0
    summaries: int = 0
    hidden: int = 0
    faults: list[str] = field(default_factory=list)
    """Any of these fails the benchmark."""

    @property
    def dollars(self) -> float:
        return sum(map(self.model.cost, self.bill))

    def require(self, holds: bool, fault: str) -> None:
        if not holds:
            self.faults.append(fault)


def run_job(client: Callboard | Peer, job: str, model: Model) -> Trial:
    trial = Trial(job, model, client.name, client.setting, needed=len(JOBS[job]))
    script = Script(JOBS[job])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        provider = Provider(model, script.reply)
        _measure(trial, provider, lambda url: client.run(job, model.name, url, folder))
        trial.repeated = repeated_calls(folder)
    trial.found, trial.hidden = script.found, len(script.hidden)
    trial.read_backs, trial.summaries = script.read_backs, script.summaries
    # A peer that loses its way would be compared on less work, so this holds for every client.
    trial.require(trial.found == trial.needed, f"missed {trial.needed - trial.found} facts")
    if isinstance(client, Callboard):
        trial.require(not trial.repeated, f"called {trial.repeated} tools twice")
        trial.require(not trial.hidden, f"hid {trial.hidden} results that belong in view")
    return trial


def run_rows(client: Callboard, model: Model) -> Trial:
    trial = Trial("rows", model, client.name)
    config = {"prompt": prose("rules", SHARED_TOKENS) + "\n${payload.text}"}
    rows = (json.dumps({"text": prose(f"row {row}", 50)}) + "\n" for row in range(ROWS))
    # With no delay, rows that start together would seldom find the prefix still unwritten.
    provider = Provider(model, lambda _: [{"type": "text", "text": "Approved."}], delay=0.1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "rows.jsonl").write_text("".join(rows))
        flags = ("--each", "rows.jsonl")
        _measure(
            trial,
            provider,
            lambda url: client.run_node("LLM_CALL", config, model.name, url, folder, *flags),
        )
    writers = sum(usage.written > 0 for usage in trial.bill)
    readers = sum(usage.read >= SHARED_TOKENS for usage in trial.bill)
    trial.require(
        (writers, readers) == (1, ROWS - 1), f"{writers} rows wrote, and {readers} read the prefix"
    )
    return trial


def _measure(trial: Trial, provider: Provider, run: Callable[[str], float | None]) -> None:
    with serving(provider) as url:
        try:
            trial.meter = run(url)
        except Failed as failure:
            trial.faults += [str(failure), *provider.refusals[-1:]]
    trial.bill = provider.bill
    if trial.meter is not None:
        is_close = abs(trial.meter - trial.dollars) <= METER_TOLERANCE * trial.dollars
        trial.require(is_close, f"metered ${trial.meter:.4f} of a bill of ${trial.dollars:.4f}")
