"""Large JSON, and a model and an MCP server that reply with it. As a program, it speaks stdio."""

import functools
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@functools.lru_cache(maxsize=2)
def large(shape: str, size: int) -> bytes:
    """`text` of about `size` bytes, or about `size` values that are `zeros` or `records`."""
    if shape == "text":
        return b'{"a":"' + b"x" * size + b'"}'
    items = [b"0"] * size if shape == "zeros" else [b'{"a":0}'] * (size // 2)
    return b'{"a":[' + b",".join(items) + b"]}"


def mcp_reply(request: dict[str, Any]) -> list[bytes]:
    start = b'{"jsonrpc":"2.0","id":%s,' % json.dumps(request["id"]).encode()
    match request["method"]:
        case "initialize":
            return [start, b'"result":{"protocolVersion":"2025-06-18"}}']
        case "tools/call":
            content = large(**request["params"]["arguments"])
            if content.startswith(b'{"a":"'):
                return [start, b'"result":{"content":[{"type":"text","text":', content[5:], b"]}}"]
            return [start, b'"result":{"content":[],"structuredContent":', content, b"}}"]
    return [start, b'"error":{"code":-32601,"message":"no such method"}}']


def model_reply(request: dict[str, Any]) -> list[bytes]:
    """Values come as the arguments of a call, since those are parsed."""
    content = large(**json.loads(request["messages"][0]["content"]))
    start = b'{"choices":[{"finish_reason":"stop","message":'
    if content.startswith(b'{"a":"'):
        return [start, b'{"content":', content[5:], b"}]}"]
    call = b'{"tool_calls":[{"id":"1","function":{"name":"f","arguments":"'
    return [start, call, content.replace(b'"', b'\\"'), b'"}}]}}]}']


class Handler(BaseHTTPRequestHandler):
    """`/v1` is the model. `/json` and `/events` are the MCP server, by how it replies."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        media_type, parts = "application/json", []
        if self.path.startswith("/v1"):
            parts = model_reply(request)
        elif "id" in request:
            parts = mcp_reply(request)
        if parts and self.path == "/events":
            media_type, parts = "text/event-stream", [b"data: ", *parts, b"\n\n"]
        self.send_response(200 if parts else 202)
        self.send_header("content-type", media_type)
        self.send_header("content-length", str(sum(map(len, parts))))
        self.end_headers()
        for part in parts:
            self.wfile.write(part)

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


def start() -> str:
    """Serves until the program ends, and gives the URL."""
    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


if __name__ == "__main__":
    for line in sys.stdin:
        if "id" in (message := json.loads(line)):
            sys.stdout.buffer.writelines([*mcp_reply(message), b"\n"])
            sys.stdout.buffer.flush()
