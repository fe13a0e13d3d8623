"""A Messages API on loopback that keeps a bill."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cache import Cache
from prices import Model, Usage, tokens
from prompt import Block, Json, Refused, blocks_of, call_text


class Provider:
    def __init__(
        self,
        model: Model,
        reply: Callable[[list[Block]], list[Json]],
        delay: float = 0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """A reply begins `delay` seconds after its request. Only then is what it wrote readable."""
        self.model = model
        self.bill: list[Usage] = []
        self.refusals: list[str] = []
        self._reply = reply
        self._delay = delay
        self._cache = Cache(model.shortest_cached_prefix, clock)
        self._lock = threading.Lock()

    def answer(self, request: Json) -> Json:
        if request["model"] != self.model.name:
            raise Refused(f"model: {request['model']}")
        blocks = blocks_of(request)
        size = sum(tokens(block.text) for block in blocks)
        if size > self.model.window:
            raise Refused(f"prompt is too long: {size} tokens > {self.model.window} maximum")
        with self._lock:
            lookup = self._cache.look_up(blocks)
        time.sleep(self._delay)
        with self._lock:
            self._cache.keep(lookup)
            content = self._reply(blocks)
            output = sum(tokens(part.get("text") or call_text(part)) for part in content)
            usage = replace(lookup.usage, output=output)
            self.bill.append(usage)
            return _message(f"msg_{len(self.bill)}", self.model, content, usage)


@contextmanager
def serving(provider: Provider) -> Iterator[str]:
    """Gives the base URL."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            try:
                message = provider.answer(request)
            except Refused as refusal:
                provider.refusals.append(str(refusal))
                error = {"type": "invalid_request_error", "message": str(refusal)}
                self._send(400, "application/json", json.dumps({"type": "error", "error": error}))
                return
            if request.get("stream"):
                events = (
                    f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in _events(message)
                )
                self._send(200, "text/event-stream", "".join(events))
            else:
                self._send(200, "application/json", json.dumps(message))

        def _send(self, status: int, content_type: str, text: str) -> None:
            body = text.encode()
            self.send_response_only(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _message(message_id: str, model: Model, content: list[Json], usage: Usage) -> Json:
    return {
        "id": message_id,
        "type": "message",
        "role": "assistant",
        "model": model.name,
        "content": content,
        "stop_reason": "tool_use" if content[-1]["type"] == "tool_use" else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": usage.fresh,
            "cache_read_input_tokens": usage.read,
            "cache_creation_input_tokens": usage.written,
            "cache_creation": {
                "ephemeral_5m_input_tokens": usage.written_5m,
                "ephemeral_1h_input_tokens": usage.written_1h,
            },
            "output_tokens": usage.output,
        },
    }


def _events(message: Json) -> Iterator[Json]:
    usage = message["usage"]
    start = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield {"type": "message_start", "message": message | start}
    for index, part in enumerate(message["content"]):
        if part["type"] == "text":
            empty = part | {"text": ""}
            delta = {"type": "text_delta", "text": part["text"]}
        else:
            empty = part | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(part["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    end = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    totals = {key: count for key, count in usage.items() if key != "cache_creation"}
    yield {"type": "message_delta", "delta": end, "usage": totals}
    yield {"type": "message_stop"}
