#!/usr/bin/env python3
"""Has a Callboard binary write a store for the tests to load. README.md says what each holds."""

import argparse
import json
import os
import shlex
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
sys.dont_write_bytecode = True
sys.path.insert(0, str(HERE.parents[1] / "scripts/lib"))
from postgres import Cluster  # noqa: E402

Json = dict[str, Any]
Variables = dict[str, str]
Fill = Callable[[Path, Path, Variables], None]

PROJECT_FILES = ["desk.yaml", "careful.yaml", "batch.yaml", "rows.jsonl", "callboard.toml"]
PATIENCE = 30

# The servers give no reply to these.
CUT_OFF_ORDER = 3
HUNG_UP_ORDER = 4
CUT_OFF_TURN = "refunded order 13"

REFUND_TOOL = {
    "name": "refund",
    "description": "The refund tool",
    "inputSchema": {
        "type": "object",
        "properties": {"customer": {"type": "string"}, "order": {"type": "integer"}},
        "required": ["customer", "order"],
    },
}

call_is_held = threading.Event()


class Servers(BaseHTTPRequestHandler):
    """A model and an MCP server that answer as those in tests/it/durable/released.rs do."""

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/mcp":
            self.be_the_shop(request)
        else:
            self.be_the_model(request["messages"])

    def be_the_model(self, turns: list[Json]) -> None:
        said = turns[-1]["content"]
        if said == CUT_OFF_TURN:
            return self.hold()
        choice: Json = {"message": {"content": f"re: {said}"}, "finish_reason": "stop"}
        if said.startswith("refund "):
            arguments = {"customer": "c", "order": int(said.removeprefix("refund "))}
            function = {"name": "refund", "arguments": json.dumps(arguments)}
            call = {"id": f"call_{len(turns)}_0", "function": function}
            choice = {"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
        self.reply({"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5}})

    def be_the_shop(self, request: Json) -> None:
        if "id" not in request:
            self.send_response(202)
            return self.end_headers()
        outcome: Json = {"error": {"code": -32601, "message": "no such method"}}
        if request["method"] == "initialize":
            info = {"name": "shop", "version": "1"}
            offer = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
            outcome = {"result": {**offer, "serverInfo": info}}
        elif request["method"] == "tools/list":
            outcome = {"result": {"tools": [REFUND_TOOL]}}
        elif request["method"] == "tools/call":
            order = request["params"]["arguments"]["order"]
            if order == CUT_OFF_ORDER:
                return self.hold()
            if order == HUNG_UP_ORDER:
                return None
            outcome = {"result": {"content": [{"type": "text", "text": f"refunded order {order}"}]}}
        self.reply({"jsonrpc": "2.0", "id": request["id"], **outcome})

    def hold(self) -> None:
        """Keeps the caller waiting until it has been killed."""
        call_is_held.set()
        self.rfile.read()

    def reply(self, body: Json) -> None:
        encoded = json.dumps(body).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(encoded)))
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(encoded)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Project:
    """A folder to run the binary in."""

    def __init__(self, binary: Path, folder: Path, variables: Variables) -> None:
        self.binary = binary
        self.folder = folder
        self.variables = variables

    @contextmanager
    def start(self, line: str) -> Iterator[subprocess.Popen[str]]:
        """The process is killed at the end of the block, unless it has ended."""
        with subprocess.Popen(
            [str(self.binary), *shlex.split(line), "--json"],
            cwd=self.folder,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, line: str, code: int, showing: str) -> None:
        with self.start(line) as process:
            report = process.communicate(timeout=PATIENCE)[0]
        assert process.returncode == code and showing in report, report

    def kill_in_a_call(self, line: str) -> None:
        call_is_held.clear()
        with self.start(line):
            assert call_is_held.wait(PATIENCE), f"no call was held: {line}"

    def serve(self, messages: list[tuple[str, str, str]]) -> None:
        """Sends each message with a caller's key, in a session."""
        client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with self.start("serve desk.yaml --listen 127.0.0.1:0") as process:
            assert process.stdout
            url = json.loads(process.stdout.readline())["url"] + "/v1/workflows/desk/runs"
            for caller, session, message in messages:
                body = json.dumps({"sessionId": session, "message": message}).encode()
                headers = {"authorization": f"Bearer key-of-{caller}"}
                request = urllib.request.Request(url, body, headers)
                with client.open(request, timeout=PATIENCE) as response:
                    assert json.load(response)["status"] == "SUCCESS"
            process.terminate()
            assert process.wait(PATIENCE) == 0


def fill_as_released(binary: Path, folder: Path, store: Variables) -> None:
    for name in PROJECT_FILES:
        shutil.copy(HERE / "released" / name, folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), Servers) as servers:
        threading.Thread(target=servers.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{servers.server_port}"
        addresses = {"MODEL_URL": f"{url}/v1", "SHOP_URL": f"{url}/mcp"}
        project = Project(binary, folder, {**store, **addresses})
        project.run("run desk.yaml --session finished -m 'refund 1'", 0, "re: refunded order 1")
        project.run("run careful.yaml --session waiting -m 'refund 2'", 3, "APPROVAL")
        project.run("run desk.yaml --session hung-up -m 'refund 4'", 0, "outcome unknown")
        project.serve(
            [
                ("ann", "one-caller", "ann alone"),
                ("ann", "two-callers", "ann first"),
                ("bob", "two-callers", "bob second"),
            ]
        )
        project.run("run desk.yaml --session cut-off -m hello", 0, "re: hello")
        project.kill_in_a_call("run desk.yaml --session cut-off -m 'refund 3'")
        project.kill_in_a_call("run batch.yaml --each rows.jsonl --parallel 1 --max-cost 100")
        servers.shutdown()


def fill_as_make_sh_does(binary: Path, folder: Path, store: Variables) -> None:
    # make.sh ends each command with `--store FILE`. Without that, CALLBOARD_STORE decides.
    wrapper = folder / "callboard"
    wrapper.write_text(f'#!/usr/bin/env bash\nexec {shlex.quote(str(binary))} "${{@:1:$#-2}}"\n')
    wrapper.chmod(0o755)
    command = [HERE / "make.sh", wrapper, folder / "unused.db"]
    subprocess.run(command, env={**os.environ, **store}, check=True)


def write_sqlite(fill: Fill, binary: Path, folder: Path, target: Path) -> None:
    fill(binary, folder, {})
    file = folder / ".callboard/callboard.db"
    # Folds the write-ahead log in, and changes nothing else.
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.copyfile(file, target)


def write_dump(fill: Fill, binary: Path, folder: Path, target: Path) -> None:
    with Cluster("fsync = off") as cluster:
        fill(binary, folder, {"CALLBOARD_STORE": cluster.url()})
        dump = cluster.run("pg_dump", "--inserts", "--no-owner", "--no-privileges", cluster.url())
    # Only psql understands these two commands.
    for_psql = ("\\restrict ", "\\unrestrict ")
    lines = [line for line in dump.split("\n") if not line.startswith(for_psql)]
    target.write_text("\n".join(lines).strip() + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["released", "format"])
    parser.add_argument("binary", type=Path)
    parser.add_argument("target", type=Path, help="NAME.db for SQLite, NAME.sql for PostgreSQL")
    arguments = parser.parse_args()
    target: Path = arguments.target
    if target.exists():
        parser.error(f"{target} exists, and a fixture is never made again")
    if target.suffix not in (".db", ".sql"):
        parser.error("the target must end in .db or .sql")
    if arguments.kind == "format" and target.suffix == ".db":
        parser.error("make.sh makes that file")
    fill = fill_as_released if arguments.kind == "released" else fill_as_make_sh_does
    write = write_sqlite if target.suffix == ".db" else write_dump
    with tempfile.TemporaryDirectory() as folder:
        write(fill, arguments.binary.resolve(), Path(folder), target)


if __name__ == "__main__":
    main()
