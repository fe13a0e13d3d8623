"""Times commands and requests on a large SQLite store, beside the same on an all but empty one."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fill import ASK, BATCH, fill, session

KEY = "the-benchmark's-key"
ENVIRONMENT = {"CALLBOARD_OPERATOR_KEY": KEY}
REPEATS = 9
PAGE = 50
# What resuming a batch of up to a million rows may take.
MOST_MEGABYTES = 200
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Store:
    binary: Path
    folder: Path
    runs: int
    questions: int

    def cli(self, *arguments: str, code: int = 0) -> Any:
        command = [str(self.binary), *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=ENVIRONMENT, capture_output=True, input=b""
        )
        assert done.returncode == code, done.stderr
        return json.loads(done.stdout)

    @contextmanager
    def served(self) -> Iterator[Callable[[str], Any]]:
        """Gives a function that gets a path from the server."""
        command = [str(self.binary), "serve", "flows", "--listen", "127.0.0.1:0"]
        with subprocess.Popen(
            command, cwd=self.folder, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                assert server.stdout
                url = server.stdout.readline().split()[-1]

                def get(path: str) -> Any:
                    headers = {"Authorization": f"Bearer {KEY}"}
                    with DIRECT.open(urllib.request.Request(url + path, headers=headers)) as reply:
                        return json.load(reply)

                yield get
            finally:
                server.kill()


def milliseconds(work: Callable[[], object]) -> float:
    """The median time."""
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1000


def commands(store: Store) -> dict[str, float]:
    def start() -> None:
        with store.served() as get:
            get("/healthz")

    [run] = store.cli("runs", "--json", "--limit=1", f"--session={session(store.runs // 2)}")
    asked = [store.cli(*ASK, code=3)["inputs"][0]["id"] for _ in range(REPEATS)]
    return {
        "`serve`, until `/healthz` answers": milliseconds(start),
        "`runs --limit 30`": milliseconds(lambda: store.cli("runs", "--json", "--limit=30")),
        "`show`, by the start of an id": milliseconds(
            lambda: store.cli("show", "--json", run["runId"][:16])
        ),
        "`answer`, by the start of an id": milliseconds(
            lambda: store.cli("answer", "--json", asked.pop()[:16], "approve")
        ),
    }


def requests(store: Store) -> dict[str, float]:
    """Each query is checked for the number of entries that it should find."""
    queries = [
        ("runs?", PAGE),
        ("runs?status=WAITING", PAGE),
        ("runs?status=FAILURE", 0),
        ("runs?workflow=triage", PAGE),
        ("runs?workflow=triage&status=WAITING", 0),
        (f"runs?session={session(10)}", 10),
        ("runs?since=30d", PAGE),
        ("runs?caller=nobody", 0),
        ("runs?q=tracking", PAGE),
        (f"runs?q={urllib.parse.quote_plus('order #0000007')}", 1),
        ("inputs?", PAGE),
    ]
    figures = {}
    with store.served() as get:
        for query, count in queries:
            path = f"/v1/{query}&limit={PAGE}"
            assert len(get(path)) == count, path
            figures[f"`GET /v1/{query.rstrip('?')}`"] = milliseconds(partial(get, path))
    return figures


def resume(store: Store) -> str:
    """Every row has finished, so this measures finding and printing them all."""
    began = time.perf_counter()
    command = [str(store.binary), *BATCH, "--resume"]
    with subprocess.Popen(
        command, cwd=store.folder, env=ENVIRONMENT, stdout=subprocess.PIPE
    ) as batch:
        assert batch.stdout
        rows = peak = 0
        for _ in batch.stdout:
            rows += 1
            if rows % 100 == 1:
                peak = max(peak, peak_kilobytes(batch.pid))
    took = time.perf_counter() - began
    assert (batch.returncode, rows) == (0, store.runs)
    [newest] = store.cli("runs", "--json", "--limit=1")
    assert newest["workflowId"] == "gate", "a row was run again"
    assert peak < MOST_MEGABYTES * 1024, f"resuming {rows:,} rows took {peak // 1024} MB"
    return f"Resuming a batch of {rows:,} finished rows: {took:.1f} s, peak {peak / 1024:.0f} MB"


def peak_kilobytes(pid: int) -> int:
    """Linux's count, or 0 once the process has ended. `wait4` would count Python's own too."""
    status = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in status if line.startswith("VmHWM:"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("--binary", type=Path, required=True)
    option("--runs", type=int, nargs="+", default=[200_000, 1_000_000], help="one store for each")
    option("--questions", type=int, default=10_000, help="the open ones in each store")
    option("--folder", type=Path, help="where to make the stores; by default a temporary one")
    options = parser.parse_args()

    columns = {}
    notes = []
    for runs, questions in [(PAGE, PAGE), *((runs, options.questions) for runs in options.runs)]:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            store = Store(options.binary.resolve(), Path(folder), runs, questions)
            began = time.perf_counter()
            fill(store.binary, store.folder, runs, questions)
            os.sync()
            print(f"filled {runs:,} runs in {time.perf_counter() - began:.0f} s", file=sys.stderr)
            columns[f"{runs:,} runs, {questions:,} questions"] = commands(store) | requests(store)
            notes.append(resume(store))

    print("| Milliseconds |", " | ".join(columns), "|")
    print("|---|" + "--:|" * len(columns))
    for name in next(iter(columns.values())):
        print(f"| {name} |", " | ".join(f"{it[name]:.1f}" for it in columns.values()), "|")
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
