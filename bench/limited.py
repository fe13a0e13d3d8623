"""Times a batch against a provider whose rate limit Callboard has not been told."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MOST_SLOWDOWN = 1.15
MOST_REFUSED = 0.10
ANSWER = {
    "choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 6, "completion_tokens": 1},
}
REFUSAL = {"error": {"message": "Too many requests", "code": "rate_limit_exceeded"}}

# Tells whether a call at this time, in seconds, is admitted.
Limiter = Callable[[float], bool]


def fixed_window(rate: int) -> Limiter:
    counts: Counter[int] = Counter()

    def admits(now: float) -> bool:
        counts[int(now)] += 1
        return counts[int(now)] <= rate

    return admits


def sliding_window(rate: int) -> Limiter:
    admitted: deque[float] = deque(maxlen=rate)

    def admits(now: float) -> bool:
        if len(admitted) == rate and now - admitted[0] < 1:
            return False
        admitted.append(now)
        return True

    return admits


def token_bucket(rate: int) -> Limiter:
    tokens, filled = float(rate), 0.0

    def admits(now: float) -> bool:
        nonlocal tokens, filled
        tokens, filled = min(rate, tokens + (now - filled) * rate), now
        if tokens < 1:
            return False
        tokens -= 1
        return True

    return admits


LIMITERS = {limiter.__name__: limiter for limiter in (fixed_window, sliding_window, token_bucket)}


@dataclass
class Trial:
    seconds: float
    requests: int
    refused: int
    failed: int


def run(binary: Path, admits: Limiter, rows: int, latency: float) -> Trial:
    verdicts: list[bool] = []
    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            with lock:
                verdicts.append(is_admitted := admits(time.monotonic() - began))
            time.sleep(latency if is_admitted else 0)
            body = json.dumps(ANSWER if is_admitted else REFUSAL).encode()
            self.send_response(200 if is_admitted else 429)
            if not is_admitted:
                self.send_header("Retry-After", "1")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        config = {"provider": "openai", "model": "m", "baseUrl": url, "prompt": "${payload.text}"}
        Path(folder, "flow.json").write_text(json.dumps({"type": "LLM_CALL", "config": config}))
        lines = (json.dumps({"text": f"row {number}"}) + "\n" for number in range(rows))
        Path(folder, "rows.jsonl").write_text("".join(lines))
        command = [str(binary), "run", "flow.json", "--each", "rows.jsonl"]
        began = time.monotonic()
        reports = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE).stdout.splitlines()
        seconds = time.monotonic() - began
        server.shutdown()
    succeeded = sum(json.loads(report)["status"] == "SUCCESS" for report in reports)
    return Trial(seconds, len(verdicts), verdicts.count(False), rows - succeeded)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("--binary", type=Path, default=os.environ.get("CALLBOARD_BIN"), help="or CALLBOARD_BIN")
    option("--rows", type=int, default=2000)
    option("--rate", type=int, default=100, help="the calls that are admitted in a second")
    option("--latency", type=float, default=0.05, help="the seconds that an answer takes")
    option("--only", nargs="+", choices=list(LIMITERS), default=list(LIMITERS))
    options = parser.parse_args()
    if not (options.binary and options.binary.is_file()):
        parser.error("--binary or CALLBOARD_BIN must name a callboard binary")
    if options.rows <= options.rate:
        parser.error("--rows must be more than --rate, or the limit is never met")

    # Each limiter admits the first second's calls at once.
    least = (options.rows - options.rate) / options.rate + options.latency
    print("| The provider counts by | Seconds | Times the least | Requests refused | Rows failed |")
    print("|---|--:|--:|--:|--:|")
    has_missed = False
    for name in options.only:
        limiter = LIMITERS[name](options.rate)
        trial = run(options.binary.resolve(), limiter, options.rows, options.latency)
        slowdown, share = trial.seconds / least, trial.refused / max(trial.requests, 1)
        figures = f"{trial.seconds:.1f} | {slowdown:.2f} | {share:.1%} | {trial.failed}"
        print(f"| {name.replace('_', ' ')} | {figures} |", flush=True)
        has_missed |= trial.failed > 0 or slowdown > MOST_SLOWDOWN or share >= MOST_REFUSED
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
