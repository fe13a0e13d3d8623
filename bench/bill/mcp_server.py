"""The tools as an MCP server on stdio: `mcp_server.py JOB FOLDER`."""

import json
import sys
from collections.abc import Callable
from pathlib import Path

from archive import Archive
from prompt import Json
from tools import DESCRIPTIONS, SCHEMA

TOOLS = [
    {
        "name": name,
        "description": text,
        "inputSchema": SCHEMA,
        "annotations": {"readOnlyHint": True},
    }
    for name, text in DESCRIPTIONS.items()
]


def answer(request: Json, fetch: Callable[[str], str]) -> Json:
    match request["method"]:
        case "initialize":
            server = {"name": "archive", "version": "1"}
            result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
            return {"result": result | {"serverInfo": server}}
        case "tools/list":
            return {"result": {"tools": TOOLS}}
        case "tools/call":
            text = fetch(request["params"]["arguments"]["record"])
            return {"result": {"content": [{"type": "text", "text": text}]}}
        case _:
            return {"error": {"code": -32601, "message": "Method not found"}}


def main() -> None:
    archive = Archive(sys.argv[1], Path(sys.argv[2]))
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            reply = {"jsonrpc": "2.0", "id": request["id"]} | answer(request, archive.fetch)
            print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
