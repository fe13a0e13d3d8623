"""`callboard serve` processes on one PostgreSQL cluster, and the model and tool that they call."""

import http.client
import json
import os
import secrets
import subprocess
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = secrets.token_hex(24)
LONG_TEXT = "€" * 10_000


def until(what, holds, patience=90):
    began = time.monotonic()
    while not (result := holds()):
        assert time.monotonic() - began < patience, f"gave up waiting until {what}"
        time.sleep(0.2)
    return result


class Outside(ThreadingHTTPServer):
    """A model that asks for the tool `record` once and then answers, and that tool's MCP server."""

    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.recorded, self.methods = [], Counter()
        self.tools_may_reply, self.story_may_end = threading.Event(), threading.Event()
        self.tools_may_reply.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, address):
        """Workers that are killed leave their connections broken."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, value=None):
        body = b"" if value is None else json.dumps(value).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/mcp":
            return self.serve_tool(request)
        turn = request["messages"][-1]
        if turn["content"] == "story":
            return self.tell_story()
        message, reason = {"role": "assistant", "content": "done"}, "stop"
        if turn["role"] == "user":
            function = {"name": "record", "arguments": json.dumps({"what": turn["content"]})}
            calls = [{"id": "1", "type": "function", "function": function}]
            message, reason = {"role": "assistant", "tool_calls": calls}, "tool_calls"
        self.reply(200, {"choices": [{"index": 0, "message": message, "finish_reason": reason}]})

    def tell_story(self):
        def say(text, reason=None):
            choice = {"index": 0, "delta": {"content": text}, "finish_reason": reason}
            self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())

        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("connection", "close")
        self.end_headers()
        while not self.server.story_may_end.wait(0.05):
            say("on ")
        say(LONG_TEXT, "stop")
        self.wfile.write(b"data: [DONE]\n\n")

    def serve_tool(self, request):
        method = request["method"]
        self.server.methods[method] += 1
        if "id" not in request:
            return self.reply(202)
        if method == "tools/call":
            self.server.recorded.append(request["params"]["arguments"]["what"])
            self.server.tools_may_reply.wait()
        result = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "recorder", "version": "1"},
            },
            "tools/list": {"tools": [{"name": "record", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": "recorded"}]},
        }.get(method)
        unknown = {"error": {"code": -32601, "message": "no such method"}}
        outcome = {"result": result} if result else unknown
        self.reply(200, {"jsonrpc": "2.0", "id": request["id"], **outcome})


def write_workflows(folder, outside):
    def agent(**server):
        config = {
            "provider": "openai",
            "model": "mock",
            "prompt": "${payload.message}",
            "baseUrl": outside.url,
            "servers": {"recorder": {"url": f"{outside.url}/mcp", **server}},
        }
        return {"nodes": [{"nodeId": "agent", "type": "AGENT", "config": config}]}

    workflows = {
        "plain": agent(),
        "keyed": {**agent(), "queueBy": "${payload.key}"},
        "careful": agent(requireApproval=["record"]),
    }
    for name, workflow in workflows.items():
        (folder / f"{name}.json").write_text(json.dumps({"workflowId": name, **workflow}))
    return [f"{name}.json" for name in workflows]


class Worker:
    def __init__(self, cluster, files, **variables):
        known = set(cluster.sql("SELECT id FROM callboard.workers").split())
        variables |= {"CALLBOARD_STORE": cluster.url(), "CALLBOARD_OPERATOR_KEY": KEY}
        self.log = cluster.folder / f"worker-{len(known)}.log"
        with open(self.log, "w") as log:
            self.process = subprocess.Popen(
                [os.environ["CALLBOARD_BIN"], "serve", *files, "--listen", "127.0.0.1:0"],
                cwd=cluster.folder, env={**os.environ, **variables},
                stdout=subprocess.PIPE, stderr=log, text=True,
            )
        self.cluster, self.known = cluster, known

    def __enter__(self):
        line = next((line for line in self.process.stdout if "listening on" in line), None)
        assert line, self.log.read_text()
        self.address = line.split("//")[1].strip().rstrip("/")
        (self.id,) = set(self.cluster.sql("SELECT id FROM callboard.workers").split()) - self.known
        return self

    def __exit__(self, failure, *_):
        self.process.kill()
        self.process.wait()
        log = self.log.read_text()
        assert self.cluster.password not in log, "the password was logged"
        if failure:
            print(f"{self.log.name} ends:\n{log[-1500:]}")

    def open(self, path, body=None, **headers):
        connection = http.client.HTTPConnection(self.address, timeout=60)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers |= {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
        method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
        connection.request(method, path, text, headers)
        return connection.getresponse()

    def call(self, path, body=None, **headers):
        with self.open(path, body, **headers) as response:
            text = response.read()
        assert response.status in (200, 202), f"{path}: {response.status} {text}"
        return json.loads(text)

    def start(self, workflow, message, wait=True, key=None, **headers):
        path = f"/v1/workflows/{workflow}/runs?wait={json.dumps(wait)}"
        return self.call(path, {"message": message, "key": key}, **headers)

    def events(self, run):
        with self.open(f"/v1/runs/{run}/events", accept="text/event-stream") as stream:
            yield from (json.loads(line[5:]) for line in stream if line.startswith(b"data:"))

    def owned(self):
        owned = f"SELECT id FROM callboard.runs WHERE owner = {self.id}"
        return set(self.cluster.sql(owned).split())
