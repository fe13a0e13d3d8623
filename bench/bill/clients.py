"""Starts each client in a process of its own."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from jobs import MOST_ROUNDS, SYSTEM, TASK
from prompt import Json

HERE = Path(__file__).resolve().parent
TIMEOUT_SECONDS = 900

# A client inherits no key, proxy or tracing set-up, so it can reach nothing but the mock.
ENVIRONMENT = {
    "PATH": os.environ.get("PATH", os.defpath),
    "MOCK_KEY": "mock",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


class Failed(Exception):
    """A client did not finish."""


@dataclass(frozen=True)
class Callboard:
    binary: Path
    name = "callboard"
    setting = ""

    def run(self, job: str, model: str, url: str, folder: Path) -> float:
        """Gives the cost by Callboard's own meter."""
        server = [str(HERE / "mcp_server.py"), job, str(folder)]
        config = {
            "system": SYSTEM,
            "prompt": TASK,
            "maxRounds": MOST_ROUNDS,
            "servers": {"archive": {"command": sys.executable, "args": server}},
        }
        return self.run_node("AGENT", config, model, url, folder)

    def run_node(
        self, kind: str, config: Json, model: str, url: str, folder: Path, *flags: str
    ) -> float:
        provider = {"provider": "anthropic", "model": model, "baseUrl": url}
        node = {"type": kind, "config": provider | {"apiKey": "${env.MOCK_KEY}"} | config}
        (folder / "workflow.json").write_text(json.dumps(node))
        reports = _output([str(self.binary), "run", "workflow.json", "--json", *flags], folder)
        lines = reports.splitlines() if "--each" in flags else [reports]
        return sum(float(json.loads(line)["usage"]["cost"]) for line in lines)


@dataclass(frozen=True)
class Peer:
    name: str
    python: Path
    script: str
    arguments: tuple[int, ...] = ()
    setting: str = ""

    def run(self, job: str, model: str, url: str, folder: Path) -> None:
        command = [self.python, HERE / self.script, job, model, url, *self.arguments]
        _output(list(map(str, command)), folder)


def install_peers() -> Path:
    """Gives a Python that has the packages of `requirements.txt`."""
    venv = HERE.parent / "target" / "bill-venv"
    python, pins, installed = venv / "bin/python", HERE / "requirements.txt", venv / "installed.txt"
    if not installed.exists() or installed.read_text() != pins.read_text():
        print(f"installing the peers in {venv}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", pins], check=True)
        installed.write_text(pins.read_text())
    return python


def _output(command: list[str], folder: Path) -> str:
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=ENVIRONMENT | {"HOME": str(folder)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise Failed(f"still running after {TIMEOUT_SECONDS} s") from None
    if done.returncode:
        raise Failed(f"exit code {done.returncode}: {done.stderr[-1000:] or done.stdout[:1000]}")
    return done.stdout
