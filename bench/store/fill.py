"""A large SQLite store, made by copying runs that the binary has written."""

import hashlib
import json
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

MAPPING = {"reply": "'We have looked into this, and will write again: ' + payload.message"}
WORKFLOWS = {
    "triage": {"type": "MAPPER", "config": {"mapping": MAPPING}},
    "gate": {"type": "ASK_INPUT", "config": {"prompt": "Send it?", "ttlSeconds": 86400}},
}
BATCH = ["run", "flows/triage.json", "--each", "rows.jsonl"]
ASK = ["run", "flows/gate.json", "--json", "-m", "May this go out?"]
MILLISECONDS_APART = 500

Row = dict[str, Any]


def message(number: int) -> str:
    return f"Order #{number:07} has not come, although its tracking page says that it has."


def session(number: int) -> str:
    return f"customer-{number // 10:06}"


def line(number: int) -> str:
    row = {"message": message(number), "sessionId": session(number)}
    return json.dumps(row, separators=(",", ":"))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def fill(binary: Path, folder: Path, runs: int, questions: int) -> None:
    """Leaves a finished batch of `runs` rows in `folder`, and `questions` runs that wait."""
    (folder / "flows").mkdir(parents=True)
    for name, node in WORKFLOWS.items():
        workflow = {"workflowId": name, "nodes": [{"nodeId": name, **node}]}
        (folder / "flows" / f"{name}.json").write_text(json.dumps(workflow))
    (folder / "rows.jsonl").write_text(line(0) + "\n")
    for arguments, code in [(BATCH, 0), (ASK, 3)]:
        done = subprocess.run([binary, *arguments], cwd=folder, capture_output=True, input=b"")
        assert done.returncode == code, done.stderr
    with (folder / "rows.jsonl").open("a") as rows:
        rows.writelines(line(number) + "\n" for number in range(1, runs))

    with closing(sqlite3.connect(folder / ".callboard/callboard.db")) as store:
        store.row_factory = sqlite3.Row
        for setting in ["journal_mode = OFF", "synchronous = OFF", "cache_size = -300000"]:
            store.execute(f"PRAGMA {setting}")
        finished, waiting = read(store, "runs")
        starts = read(store, "starts")
        [question] = read(store, "inputs")
        # Run 1 is the batch's first row, and run 2 the first that waits.
        rows_left = range(1, runs)
        waiting_left = range(runs, runs + questions - 1)
        insert(store, "runs", (row_of_batch(finished, number, runs) for number in rows_left))
        insert(store, "starts", ({**starts[0], "run": n + 2, "input": line(n)} for n in rows_left))
        insert(store, "runs", (copy(waiting, number, runs) for number in waiting_left))
        insert(store, "starts", ({**starts[1], "run": number + 2} for number in waiting_left))
        asked = (question_of(copy(waiting, n, runs)["id"], question) for n in waiting_left)
        insert(store, "inputs", asked)
        store.commit()
        store.execute("PRAGMA journal_mode = WAL")


def copy(run: Row, number: int, runs: int) -> Row:
    """The copies are spread over the time before `run`, and have ids of the usual form."""
    at = run["started_at"] - max(runs - number, 0) * MILLISECONDS_APART
    run_id = f"{at:011x}{digest(str(number))[:13]}"
    return {**run, "seq": number + 2, "id": run_id, "started_at": at}


def row_of_batch(first: Row, number: int, runs: int) -> Row:
    run = copy(first, number, runs)
    batch = first["idempotency_key"].rsplit("/", 3)[0]
    return run | {
        "idempotency_key": f"{batch}/{digest(line(number))[:32]}/{number + 1}/1",
        "session": session(number),
        "ended_at": run["started_at"] + 1,
        "report": first["report"]
        .replace(first["id"], run["id"])
        .replace(message(0), message(number)),
    }


def question_of(run_id: str, first: Row) -> Row:
    own_id = digest(run_id)[:24]
    request = first["request"].replace(first["run_id"], run_id).replace(first["id"], own_id)
    return {**first, "seq": None, "id": own_id, "run_id": run_id, "request": request}


def read(store: sqlite3.Connection, table: str) -> list[Row]:
    return [dict(row) for row in store.execute(f"SELECT * FROM {table} ORDER BY rowid")]


def insert(store: sqlite3.Connection, table: str, rows: Iterator[Row]) -> None:
    columns = [f":{column['name']}" for column in store.execute(f"PRAGMA table_info({table})")]
    store.executemany(f"INSERT INTO {table} VALUES ({', '.join(columns)})", rows)
