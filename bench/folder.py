"""Times a batch over a folder of images, and measures the most memory that it takes."""

import argparse
import csv
import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MB = 1_000_000
MOST_MEGABYTES = 300
# The store holds each file in base64, and has a log beside it.
STORE_GROWTH = 1.4
ANSWER = {
    "choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 800, "completion_tokens": 1},
}


def chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def write_image(path: Path, number: int, size: int) -> None:
    """A PNG like no other. Most of it is a chunk of zeros, which takes no room on the disk."""
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0))
    pixel = chunk(b"IDAT", zlib.compress(struct.pack(">I", number % 2**24)))
    padding = chunk(b"paDd", bytes(size))
    with path.open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n" + header + pixel + padding[:8])
        file.seek(size, os.SEEK_CUR)
        file.write(padding[-4:] + chunk(b"IEND", b""))


class Model(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, latency: float) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.latency = latency
        self.request_sizes: list[int] = []


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Model

    def do_POST(self) -> None:
        self.server.request_sizes.append(len(self.rfile.read(int(self.headers["Content-Length"]))))
        time.sleep(self.server.latency)
        body = json.dumps(ANSWER).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


@dataclass
class Pass:
    seconds: float
    megabytes: float
    succeeded: int


def run(command: list[str], folder: Path) -> Pass:
    table = folder / "out.csv"
    table.unlink(missing_ok=True)
    began = time.monotonic()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, _, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - began
    with table.open(encoding="utf-8-sig", newline="") as rows:
        succeeded = sum(row["status"] == "SUCCESS" for row in csv.DictReader(rows))
    return Pass(seconds, usage.ru_maxrss * 1024 / MB, succeeded)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("--binary", type=Path, default=os.environ.get("CALLBOARD_BIN"), help="or CALLBOARD_BIN")
    option("--files", type=int, default=10_000)
    option("--size", type=int, default=MB, help="the bytes of each file")
    option("--latency", type=float, default=0.05, help="the seconds that an answer takes")
    option("--no-store", action="store_true", help="keep no runs, and so do not time --resume")
    options = parser.parse_args()
    if not (options.binary and options.binary.is_file()):
        parser.error("--binary or CALLBOARD_BIN must name a callboard binary")
    needed = 0 if options.no_store else options.files * options.size * STORE_GROWTH
    if needed > shutil.disk_usage(tempfile.gettempdir()).free:
        parser.error(f"the store needs {needed / MB:,.0f} MB: give fewer --files, or --no-store")

    command = [
        str(options.binary.resolve()),
        "run",
        "flow.json",
        "--each",
        "in",
        "--out",
        "out.csv",
    ]
    passes = {"stored": [], "resumed": ["--resume"]}
    if options.no_store:
        passes = {"not stored": ["--store", "memory"]}
    has_missed = False
    with Model(options.latency) as model, tempfile.TemporaryDirectory() as name:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        folder = Path(name)
        (folder / "in").mkdir()
        for number in range(options.files):
            write_image(folder / "in" / f"{number:06}.png", number, options.size)
        config = {
            "provider": "openai",
            "model": "m",
            "baseUrl": f"http://127.0.0.1:{model.server_port}",
            "prompt": "What is this?",
            "attach": "${payload.files}",
        }
        (folder / "flow.json").write_text(json.dumps({"type": "LLM_CALL", "config": config}))
        print("| Pass | Seconds | Files a second | Peak MB | Store MB | Rows failed |")
        print("|---|--:|--:|--:|--:|--:|")
        for title, flags in passes.items():
            done = run(command + flags, folder)
            store = sum(file.stat().st_size for file in folder.glob(".callboard/*.db*")) / MB
            rate, failed = options.files / done.seconds, options.files - done.succeeded
            figures = f"{done.seconds:.1f} | {rate:.0f} | {done.megabytes:.0f} | {store:.0f}"
            print(f"| {title} | {figures} | {failed} |", flush=True)
            has_missed |= failed > 0 or done.megabytes >= MOST_MEGABYTES
        model.shutdown()
    sizes = model.request_sizes
    if len(sizes) != options.files or min(sizes) < options.size:
        sys.exit("the model did not get each file exactly once")
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
