"""A Messages request as the flat list of blocks that is cached and billed."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

Json = dict[str, Any]

MOST_MARKS = 4


class Refused(Exception):
    """The request gets a 400, with this message."""


@dataclass(frozen=True)
class Block:
    place: str
    """`tools`, `system`, or the role of the message."""
    kind: str
    text: str
    call_id: str = ""
    mark: str | None = None
    """The lifetime that a cache breakpoint on this block asks for."""


def blocks_of(request: Json) -> list[Block]:
    blocks = [_tool(tool) for tool in request.get("tools", [])]
    blocks += _content("system", request.get("system", []))
    for message in request["messages"]:
        blocks += _content(message["role"], message["content"])
    if automatic := _mark(request):
        if blocks[-1].mark not in (None, automatic):
            raise Refused("the top-level cache_control and the last block's differ in ttl")
        blocks[-1] = replace(blocks[-1], mark=automatic)
    _check_marks([block.mark for block in blocks if block.mark])
    _check_calls(blocks)
    return blocks


def call_text(call: Json) -> str:
    return f"{call['name']}{_compact(call['input'])}"


def _tool(tool: Json) -> Block:
    shown = {key: tool.get(key) for key in ("name", "description", "input_schema")}
    return Block("tools", "tool", _compact(shown), mark=_mark(tool))


def _content(place: str, content: str | list[Json]) -> Iterator[Block]:
    for part in _parts(content):
        match kind := part["type"]:
            case "text":
                yield Block(place, kind, part["text"], mark=_mark(part))
            case "tool_use":
                yield Block(place, kind, call_text(part), part["id"], _mark(part))
            case "tool_result":
                inner = _parts(part.get("content", []))
                text = "".join(piece["text"] for piece in inner)
                mark = next(filter(None, map(_mark, [part, *inner])), None)
                yield Block(place, kind, text, part["tool_use_id"], mark)
            case _:
                raise Refused(f"the mock cannot bill a block of the type {kind}")


def _parts(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _mark(holder: Json) -> str | None:
    control = holder.get("cache_control")
    return control.get("ttl", "5m") if control else None


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _check_marks(marks: list[str]) -> None:
    if len(marks) > MOST_MARKS:
        raise Refused(
            f"A maximum of {MOST_MARKS} blocks with cache_control may be provided. "
            f"Found {len(marks)}."
        )
    if not set(marks) <= {"1h", "5m"}:
        raise Refused("cache_control.ttl must be '5m' or '1h'")
    if "5m" in marks and "1h" in marks[marks.index("5m") :]:
        raise Refused("a ttl='1h' cache_control block must not come after a ttl='5m' one")


def _check_calls(blocks: list[Block]) -> None:
    calls = {block.call_id for block in blocks if block.kind == "tool_use"}
    results = {block.call_id for block in blocks if block.kind == "tool_result"}
    if calls != results:
        raise Refused(f"tool_use and tool_result blocks do not pair up: {sorted(calls ^ results)}")
