"""The memory and CPU of a server that has many schedules and nothing due. It needs Linux."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SETTLE_SECONDS = 15
IDLE_SECONDS = 20


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_megabytes(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def measure(binary: Path, count: int, scheduled: bool) -> tuple[float, float]:
    """Gives megabytes, and per cent of a core."""
    config = {"provider": "ollama", "model": "llama3.2", "prompt": "Look after ${start.customer}"}
    # The month that is furthest away, so that nothing comes due.
    month = (time.gmtime().tm_mon + 5) % 12 + 1
    workflows: dict[str, object] = {}
    for number in range(count):
        schedule = {
            "cron": f"{number % 60} {number % 24} 1 {month} *",
            "timezone": "Europe/Berlin",
            "input": {"customer": f"c{number}"},
        }
        workflow = {"type": "AGENT", "config": config}
        workflows[f"w{number}"] = workflow | {"schedule": schedule} if scheduled else workflow
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "all.json").write_text(json.dumps({"workflows": workflows}))
        serve = [str(binary), "serve", "all.json", "--listen", "127.0.0.1:0"]
        with subprocess.Popen(
            serve, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as server:
            try:
                if not (server.stdout and server.stdout.readline()):
                    sys.exit("the server did not start")
                time.sleep(SETTLE_SECONDS)
                before = cpu_seconds(server.pid)
                time.sleep(IDLE_SECONDS)
                used = cpu_seconds(server.pid) - before
                return resident_megabytes(server.pid), 100 * used / IDLE_SECONDS
            finally:
                server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--count", type=int, default=10_000)
    options = parser.parse_args()
    print(f"| {options.count:,} workflows | Memory | CPU |\n|---|--:|--:|")
    for label, scheduled in [("Without schedules", False), ("Each with a schedule", True)]:
        megabytes, percent = measure(options.binary.resolve(), options.count, scheduled)
        print(f"| {label} | {megabytes:.0f} MB | {percent:.2f}% of a core |", flush=True)


if __name__ == "__main__":
    main()
