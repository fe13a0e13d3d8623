"""How the scripted model follows each runtime's notes to a fact that is out of view."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from jobs import Record
from prompt import Block, Json

CALLBOARD_NOTE = re.compile(r'read_result \{"id": "([^"]+)"\}')
CALLBOARD_SUMMARY = 'read_result {"id": "earlier"}'
DEEPAGENTS_NOTE = re.compile(r"saved in the filesystem at this path: (\S+)")
DEEPAGENTS_SUMMARY = "conversation history has been saved to"
HARNESS_NOTE = re.compile(r"stored to handle '([^']+)'")


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: Json


def ways_back(record: Record, shown: str, view: list[Block]) -> Iterator[Call]:
    """The calls that may bring back the fact of `record`, whose result now reads as `shown`."""
    if note := CALLBOARD_NOTE.search(shown):
        yield Call("read_result", {"id": note[1], "find": record.clue})
    if note := DEEPAGENTS_NOTE.search(shown):
        yield Call("grep", {"pattern": record.clue, "path": note[1], "output_mode": "content"})
    if note := HARNESS_NOTE.search(shown):
        yield Call("grep_tool_result", {"handle": note[1], "pattern": record.clue})

    told = "".join(block.text for block in view if block.kind == "text")
    if DEEPAGENTS_SUMMARY in told:
        yield Call("grep", {"pattern": record.clue, "path": "/", "output_mode": "content"})
    if CALLBOARD_SUMMARY in told:
        # The transcript has each call on one line, and the note for its result on the next.
        listed = re.compile(rf"{record.name}.*\n.*{CALLBOARD_NOTE.pattern}")
        if note := listed.search("\n".join(block.text for block in view)):
            yield Call("read_result", {"id": note[1], "find": record.clue})
        yield Call("read_result", {"id": "earlier", "find": record.name})
