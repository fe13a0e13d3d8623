"""The scripted model. It knows its place in the job, and takes facts only from the request."""

import hashlib
from collections import deque

from jobs import Need, Record
from prompt import Block, Json
from prose import prose
from read_back import Call, ways_back

ANSWER = "Every record is checked."
SUMMARY = prose("summary", 500)

# What Callboard promises to keep in view by default. Hiding more would lower any client's bill.
FIRST_SHOWN_WHOLE = 5000
KEPT_WHOLE = 2000
KEPT_ROUNDS = 8


class Script:
    def __init__(self, needs: list[Need]) -> None:
        self.found = 0
        self.read_backs = 0
        self.summaries = 0
        self.hidden: set[Record] = set()
        """The records that were not whole in view when the limits above would have had them."""
        self._needs = deque(needs)
        self._tried: list[Call] = []
        self._call_ids: dict[Record, str] = {}
        self._calls = 0

    def reply(self, view: list[Block]) -> list[Json]:
        if not any(block.kind == "tool" for block in view):
            self.summaries += 1
            return [{"type": "text", "text": SUMMARY}]
        results = {block.call_id: block.text for block in view if block.kind == "tool_result"}
        shown = {record: results.get(call_id, "") for record, call_id in self._call_ids.items()}
        self._note_hidden(shown)
        while self._needs:
            record = self._needs[0].record
            if record not in shown:
                return self._fetch(record)
            if any(record.fact in block.text for block in reversed(view)):
                self.found += 1
            elif reply := self._look_for(record, shown[record], view):
                return reply
            self._needs.popleft()
            self._tried.clear()
        return [{"type": "text", "text": ANSWER}]

    def _look_for(self, record: Record, shown: str, view: list[Block]) -> list[Json] | None:
        for call in ways_back(record, shown, view):
            if call not in self._tried:
                self._tried.append(call)
                self.read_backs += 1
                return self._make(call)
        if _fetching(record) in self._tried:
            return None
        self._tried.append(_fetching(record))
        return self._fetch(record)

    def _fetch(self, record: Record) -> list[Json]:
        reply = self._make(_fetching(record))
        self._call_ids.pop(record, None)
        self._call_ids[record] = reply[-1]["id"]
        return reply

    def _make(self, call: Call) -> list[Json]:
        self._calls += 1
        call_id = "toolu_" + hashlib.sha256(str(self._calls).encode()).hexdigest()[:24]
        return [
            {
                "type": "text",
                "text": "I need the checksum of one more record, so I will look it up.",
            },
            {"type": "tool_use", "id": call_id, "name": call.tool, "input": call.arguments},
        ]

    def _note_hidden(self, shown: dict[Record, str]) -> None:
        for age, record in enumerate(list(reversed(shown))[:KEPT_ROUNDS]):
            is_new = age == 0 and not self._tried
            limit = FIRST_SHOWN_WHOLE if is_new else KEPT_WHOLE
            if record.size <= limit and record.text not in shown[record]:
                self.hidden.add(record)


def _fetching(record: Record) -> Call:
    return Call(record.tool, {"record": record.name})
