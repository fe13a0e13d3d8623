"""Anthropic's prompt cache, for one model."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

from prices import Usage, tokens
from prompt import Block

LOOK_BACK = 20
SECONDS = {"5m": 300, "1h": 3600}


@dataclass(frozen=True)
class Lookup:
    usage: Usage
    entries: dict[bytes, int]
    """The prefixes to write or renew once the reply begins, with their lifetimes in seconds."""


class Cache:
    def __init__(self, shortest_prefix: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._shortest_prefix = shortest_prefix
        self._lifetimes: dict[bytes, int] = {}
        self._used_at: dict[bytes, float] = {}

    def look_up(self, blocks: list[Block]) -> Lookup:
        prefixes = _prefixes(blocks)
        sizes = list(accumulate(tokens(block.text) for block in blocks))
        marks = {
            at: block.mark
            for at, block in enumerate(blocks)
            if block.mark and sizes[at] >= self._shortest_prefix
        }
        searched = {at for mark in marks for at in range(max(0, mark + 1 - LOOK_BACK), mark + 1)}
        hit = max((at for at in searched if self._holds(prefixes[at])), default=None)

        entries = {prefixes[at]: SECONDS[ttl] for at, ttl in marks.items()}
        read = 0
        if hit is not None:
            read = sizes[hit]
            entries[prefixes[hit]] = self._lifetimes[prefixes[hit]]
        kept_an_hour = max([read, *(sizes[at] for at, ttl in marks.items() if ttl == "1h")])
        kept = max([read, *(sizes[at] for at in marks)])
        usage = Usage(
            fresh=sizes[-1] - kept,
            read=read,
            written_5m=kept - kept_an_hour,
            written_1h=kept_an_hour - read,
        )
        return Lookup(usage, entries)

    def keep(self, lookup: Lookup) -> None:
        self._lifetimes |= lookup.entries
        self._used_at |= dict.fromkeys(lookup.entries, self._clock())

    def _holds(self, prefix: bytes) -> bool:
        used_at = self._used_at.get(prefix)
        return used_at is not None and self._clock() - used_at < self._lifetimes[prefix]


def _prefixes(blocks: list[Block]) -> list[bytes]:
    """For each block, a digest of it and of all that comes before it."""
    running = hashlib.sha256()
    digests = []
    for block in blocks:
        running.update(f"{block.place}\0{block.kind}\0{block.call_id}\0{block.text}\0".encode())
        digests.append(running.digest())
    return digests
