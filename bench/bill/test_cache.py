"""The mock's billing rules. Run with `python3 -m unittest discover bench/bill`."""

import unittest

from cache import Cache
from prices import MODELS, Usage
from prompt import Json, Refused, blocks_of
from provider import Provider

MARK = {"cache_control": {"type": "ephemeral"}}
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}


def request(blocks: int, marks: dict[int, Json] | None = None, first: str = "a") -> Json:
    """One message, whose blocks have 100 tokens each."""
    content: list[Json] = [{"type": "text", "text": 400 * c} for c in first + "b" * (blocks - 1)]
    for at, mark in (marks or {}).items():
        content[at] |= mark
    return {"model": "claude-haiku-4-5", "messages": [{"role": "user", "content": content}]}


def last_usage(*requests: Json) -> Usage:
    cache = Cache(shortest_prefix=200)
    for each in requests:
        lookup = cache.look_up(blocks_of(each))
        cache.keep(lookup)
    return lookup.usage


class Billing(unittest.TestCase):
    def test_nothing_is_cached_unasked(self) -> None:
        self.assertEqual(last_usage(request(3) | MARK, request(3)), Usage(fresh=300))

    def test_a_short_prefix_is_not_cached(self) -> None:
        self.assertEqual(last_usage(request(1) | MARK), Usage(fresh=100))

    def test_what_follows_the_last_mark_is_fresh(self) -> None:
        self.assertEqual(last_usage(request(3, {1: MARK})), Usage(fresh=100, written_5m=200))

    def test_a_mark_looks_back_over_twenty_blocks(self) -> None:
        self.assertEqual(last_usage(request(2) | MARK, request(21) | MARK).read, 200)
        self.assertEqual(last_usage(request(2) | MARK, request(22) | MARK).read, 0)

    def test_entries_exist_only_at_marks(self) -> None:
        self.assertEqual(last_usage(request(5) | MARK, request(4) | MARK), Usage(written_5m=400))

    def test_a_change_voids_what_follows(self) -> None:
        self.assertEqual(last_usage(request(3) | MARK, request(3, first="z") | MARK).read, 0)

    def test_an_entry_is_not_readable_before_the_reply(self) -> None:
        cache, blocks = Cache(200), blocks_of(request(3) | MARK)
        cache.look_up(blocks)
        self.assertEqual(cache.look_up(blocks).usage, Usage(written_5m=300))

    def test_an_hour_costs_more(self) -> None:
        usage = last_usage(request(3, {1: HOUR}) | MARK)
        self.assertEqual(usage, Usage(written_1h=200, written_5m=100))
        self.assertAlmostEqual(MODELS["claude-haiku-4-5"].cost(usage) * 1e6, 525)

    def test_the_automatic_mark_is_one_of_four(self) -> None:
        four = request(5, dict.fromkeys(range(4), MARK))
        blocks_of(four)
        with self.assertRaisesRegex(Refused, "maximum of 4"):
            blocks_of(four | MARK)

    def test_an_overflow_is_refused_and_free(self) -> None:
        provider = Provider(MODELS["claude-haiku-4-5"], lambda _: [])
        with self.assertRaisesRegex(Refused, "prompt is too long"):
            provider.answer(request(2001))
        self.assertEqual(provider.bill, [])
