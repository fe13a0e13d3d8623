"""The CPU that each feature takes at one size, and at ten times that. It needs a Unix.

Only Callboard's process is counted, and its runs are stored in SQLite.
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
import threading
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

WORDS = 'the order was "late" again, and Zoë asked\nwhy parcel 7 costs €24 more'.split(" ")
MODEL = {"provider": "anthropic", "model": "claude-sonnet-5-5", "prompt": "${payload.message}"}
MEMORY = {"sessionId": "${start.sessionId}"}
SCRIPTED = ["--script", "script.json"]
RUN = ["run", "flow.json", *SCRIPTED, "--json", "-m", "Go on"]


class Project:
    """A folder with a workflow and a script, and the CPU seconds of what has been run in it."""

    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary = binary
        self.folder = folder
        self.seconds: dict[str, float] = {}

    def write(self, name: str, value: Any) -> None:
        (self.folder / name).write_text(json.dumps(value))

    def agent(self, replies: list[Any], tools: dict[str, Any], **config: Any) -> None:
        """Writes an agent and its script."""
        config = MODEL | {"maxRounds": len(replies) + 1} | config
        self.write("flow.json", {"workflowId": "flow", "nodes": [node("agent", config)]})
        script = {"replies": {"agent": replies}}
        self.write("script.json", script | {"tools": tools} if tools else script)

    def command(self, name: str, *arguments: str, code: int = 0) -> str:
        with self.process(name, arguments, code) as process:
            assert process.stdout
            return process.stdout.read()

    @contextmanager
    def server(self, name: str, *options: str) -> Iterator[Callable[..., Any]]:
        """Gives a function that sends the server a request."""
        serve = ("serve", "flow.json", *options, "--listen", "127.0.0.1:0")
        with self.process(name, serve, 0) as process:
            assert process.stdout
            address = process.stdout.readline().split()[-1]
            key = (self.folder / ".callboard/operator.key").read_text().strip()
            headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def request(path: str, body: Any = None) -> Any:
                data = None if body is None else json.dumps(body).encode()
                with opener.open(urllib.request.Request(address + path, data, headers)) as reply:
                    return json.load(reply)

            try:
                yield request
            finally:
                process.terminate()

    @contextmanager
    def process(
        self, name: str, arguments: tuple[str, ...], code: int
    ) -> Iterator[subprocess.Popen[str]]:
        with (self.folder / "stderr").open("w+") as stderr:
            pipes: dict[str, Any] = dict(stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
            command = [str(self.binary), *arguments]
            process = subprocess.Popen(command, cwd=self.folder, stderr=stderr, text=True, **pipes)
            yield process
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            stderr.seek(0)
            assert process.returncode == code, (name, process.returncode, stderr.read()[-1000:])
        self.seconds[name] = usage.ru_utime + usage.ru_stime


class Model(BaseHTTPRequestHandler):
    """Answers every request in Anthropic's format."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        content = [{"type": "text", "text": text(50)}]
        usage = {"input_tokens": 1, "output_tokens": 1}
        reply = json.dumps({"content": content, "stop_reason": "end_turn", "usage": usage})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply.encode())

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


def node(name: str, config: dict[str, Any]) -> dict[str, Any]:
    return {"nodeId": name, "type": "AGENT", "config": config}


def text(words: int) -> str:
    return " ".join(random.choices(WORDS, k=words))


def calls(tool: str, *orders: int) -> dict[str, Any]:
    return {"toolCalls": [{"tool": tool, "arguments": {"order": order}} for order in orders]}


def results(count: int) -> dict[str, Any]:
    """A different result of about 5 KB for each order."""
    entries = [{"arguments": {"order": order}, "result": text(1000)} for order in range(count)]
    return {"byArguments": entries}


def shop(**options: Any) -> dict[str, Any]:
    return {"shop": {"command": "shop", **options}}


def long_agent(project: Project, rounds: int) -> None:
    replies = [*(calls("look_up", order) for order in range(rounds)), "Done."]
    project.agent(replies, {"look_up": results(rounds)}, servers=shop(readOnly=["look_up"]))
    run = json.loads(project.command("`run`", *RUN))["runId"]
    project.command("`show --full`", "show", run, "--full")
    project.command("`replay --save`", "replay", run, "--save", "saved.test.yaml")
    project.command("`test`", "test", "saved.test.yaml")
    with project.server("`serve`: the run and its journal", *SCRIPTED) as request:
        report = request("/v1/workflows/flow/runs", {"message": "Go on"})
        assert len(request(f"/v1/runs/{report['runId']}/journal")["steps"]) > 2 * rounds


def failed_agent(project: Project, rounds: int) -> None:
    replies = [*(calls("refund", order) for order in range(rounds)), "Done."]
    servers = shop(once={"refund": ["order"]})
    project.agent(replies, {"refund": "refunded"}, servers=servers, maxRounds=rounds)
    run = json.loads(project.command("`run`", *RUN, code=1))["runId"]
    project.agent(replies, {"refund": "refunded"}, servers=servers)
    project.command("`retry`", "retry", run, "--with", "flow.json")


def approved_agent(project: Project, count: int) -> None:
    replies = [calls("refund", *range(count)), "Done."]
    project.agent(replies, {"refund": "refunded"}, servers=shop(requireApproval=["refund"]))
    project.command("`run`", *RUN, code=3)
    with project.server("`serve`: answering each", *SCRIPTED) as request:
        answered = 0
        while answered < count:
            for question in request("/v1/inputs?limit=100"):
                request(f"/v1/inputs/{question['id']}/answer", {"decision": "approve"})
                answered += 1


def team(project: Project, count: int) -> None:
    project.write("orders.json", {"description": "Knows orders", **node("orders", MODEL)})
    tasks = [{"toolCalls": [{"tool": "orders", "arguments": {"message": text(20)}}]}] * count
    project.agent([*tasks, "Done."], {}, agents={"orders": {"file": "orders.json"}})
    answers = [text(200) for _ in range(count)]
    replies = {"agent": [*tasks, "Done."], "agent/orders/orders": answers}
    project.write("script.json", {"replies": replies})
    project.command("`run`", *RUN)


def conversation(project: Project, count: int) -> None:
    # Each run would store a script of all the replies, so this one has a model.
    model = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{model.server_port}"
    project.agent([], {}, memory=MEMORY, baseUrl=url)
    with project.server("`serve`") as request:
        for _ in range(count):
            report = request("/v1/workflows/flow/runs", {"message": text(20), "sessionId": "ada"})
            assert report["status"] == "SUCCESS", report
    project.command("`forget`", "forget", "--session", "ada")


def chat_history(project: Project, count: int) -> None:
    project.agent(["Done."], {}, memory=MEMORY)
    roles = ["user", "assistant"] * (count // 2) + ["user"]
    messages = [{"role": role, "content": text(50)} for role in roles]
    with project.server("`/v1/chat/completions`, 20 times", *SCRIPTED) as request:
        for _ in range(20):
            reply = request("/v1/chat/completions", {"model": "flow", "messages": messages})
            assert reply["choices"][0]["message"]["content"] == "Done."


def table(project: Project, rows: int) -> None:
    project.agent([text(30)], {})
    project.write("rows.json", [{"id": row, "message": text(30)} for row in range(rows)])
    batch = ["run", "flow.json", *SCRIPTED, "--each", "rows.json", "--out", "table.csv"]
    batch += ["--max-cost", "1000"]
    project.command("`--out`", *batch)
    project.command("`--resume`", *batch, "--resume")
    project.command("`--redo`", *batch, "--resume", "--redo", "true")


WORKLOADS: list[tuple[Callable[[Project, int], None], int, str]] = [
    (long_agent, 100, "rounds with results of 5 KB"),
    (failed_agent, 100, "refunds in a run that fails"),
    (approved_agent, 50, "approvals in one round"),
    (team, 100, "calls of a sub-agent"),
    (conversation, 100, "messages in one conversation"),
    (chat_history, 200, "turns that a chat client sends"),
    (table, 1000, "rows of a batch"),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    binary = parser.parse_args().binary.resolve()

    def measure(workload: Callable[[Project, int], None], size: int) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as folder:
            project = Project(binary, Path(folder))
            workload(project, size)
            return project.seconds

    print("| Work | Through | ms of CPU | At ten times the work |\n|---|---|--:|--:|")
    for workload, size, what in WORKLOADS:
        usual, tenfold = measure(workload, size), measure(workload, size * 10)
        work = f"{size:,} {what}"
        for name, seconds in usual.items():
            growth = tenfold[name] / seconds
            larger = f"{tenfold[name] * 1000:,.0f} ({growth:.1f}x)"
            print(f"| {work} | {name} | {seconds * 1000:,.0f} | {larger} |", flush=True)
            work = ""


if __name__ == "__main__":
    main()
