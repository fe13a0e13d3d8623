"""`watch`: what 288 ticks of a scheduled agent cost with `skipIfUnchanged`, and without it."""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from clients import ENVIRONMENT, TIMEOUT_SECONDS
from jobs import SYSTEM, Record
from mcp_server import answer
from prices import MODELS, Model
from prompt import Block, Json
from prose import prose
from provider import Provider, serving
from trial import METER_TOLERANCE

TICKS = 288
READS = 3
RESULT_TOKENS = 1500
# The tick at which each record changes.
CHANGES = {1: 216, 2: 144, 3: 72}
REPORT = prose("report", 150)
# Just under five minutes, so that an agent which runs each tick always finds its prompt cached.
PERIODS = {"5 min": 299, "10 min": 600}


def record(number: int, tick: int) -> Record:
    return Record("changed" if tick >= CHANGES[number] else "watch", number, RESULT_TOKENS)


class World:
    """The records, the model that reads them, and a clock that goes by ticks."""

    def __init__(self, period: int) -> None:
        self.tick = 0
        self.reported: dict[str, int] = {}
        """The tick at which the model first saw each fact."""
        self.is_over = threading.Event()
        self._period = period
        self._now = 0

    def clock(self) -> float:
        return self._now

    def fetch(self, record_name: str) -> str:
        number = int(record_name.removeprefix("record-"))
        if number == 1:
            self.tick += 1
            self._now = self.tick * self._period
            if self.tick > TICKS:
                self.is_over.set()
                threading.Event().wait()
        return record(number, self.tick).text

    def reply(self, view: list[Block]) -> list[Json]:
        results = [block.text for block in view if block.kind == "tool_result"]
        if len(results) < READS:
            wanted = record(len(results) + 1, 0)
            call = {"name": wanted.tool, "input": {"record": wanted.name}}
            return [{"type": "tool_use", "id": f"toolu_{wanted.round}", **call}]
        for number, result in enumerate(results, 1):
            if (fact := record(number, self.tick).fact) in result:
                self.reported.setdefault(fact, self.tick)
        self._now += self._period
        return [{"type": "text", "text": REPORT}]


@contextmanager
def tools(world: World) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            self.send_response_only(405)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            body = b""
            if "id" in request:
                reply = {"jsonrpc": "2.0", "id": request["id"]} | answer(request, world.fetch)
                body = json.dumps(reply).encode()
            self.send_response_only(200 if body else 202)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/mcp"
        finally:
            server.shutdown()


@dataclass(frozen=True)
class Result:
    dollars: float
    listed_runs: int


def measure(binary: Path, model: Model, period: int, skips: bool) -> Result:
    world = World(period)
    provider = Provider(model, world.reply, clock=world.clock)
    with serving(provider) as url, tools(world) as tools_url, tempfile.TemporaryDirectory() as name:
        config = {
            "provider": "anthropic",
            "model": model.name,
            "baseUrl": url,
            "apiKey": "${env.MOCK_KEY}",
            "system": SYSTEM,
            "prompt": "Read the three records, and report on them.",
            "servers": {"archive": {"url": tools_url}},
        }
        schedule = {"every": "100ms", "skipIfUnchanged": skips}
        workflow = {"type": "AGENT", "config": config, "schedule": schedule}
        Path(name, "watch.json").write_text(json.dumps(workflow))
        serve = [str(binary), "serve", "watch.json", "--listen", "127.0.0.1:0"]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(
            serve, cwd=name, env=ENVIRONMENT, stdout=quiet, stderr=quiet
        ) as server:
            is_over = world.is_over.wait(TIMEOUT_SECONDS)
            server.kill()
        if not is_over:
            sys.exit(f"only {world.tick} ticks came")
        listing = subprocess.check_output([binary, "runs", "--json"], cwd=name, env=ENVIRONMENT)

    # Without skipping, the tick after the last has made its first call.
    bill = provider.bill if skips else provider.bill[:-1]
    dollars = sum(map(model.cost, bill))
    runs = [run for run in json.loads(listing) if run["status"] == "SUCCESS"]
    meter = sum(run["usage"]["cost"] for run in runs)
    if abs(meter - dollars) > METER_TOLERANCE * dollars:
        sys.exit(f"metered ${meter:.4f} of a bill of ${dollars:.4f}")
    for number, tick in CHANGES.items():
        if world.reported.get(record(number, tick).fact) != tick:
            sys.exit(f"the change at tick {tick} was not reported then")
    return Result(dollars, len(runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    options = parser.parse_args()
    print("| Model | A tick every | Each tick run | `skipIfUnchanged` | Times less | Runs listed |")
    print("|---|---|--:|--:|--:|--:|")
    for model in (MODELS[name] for name in options.models):
        for label, period in PERIODS.items():
            each, ours = (
                measure(options.binary.resolve(), model, period, s) for s in (False, True)
            )
            figures = (
                f"${each.dollars:.3f} | ${ours.dollars:.3f} | {each.dollars / ours.dollars:.1f}"
            )
            print(f"| {model.name} | {label} | {figures} | {ours.listed_runs} |", flush=True)


if __name__ == "__main__":
    main()
