"""Filler text of an exact size."""

import random

from prices import CHARACTERS_PER_TOKEN

WORDS = (
    "account after balance batch before carrier change credit customer daily delivery depot entry "
    "freight held invoice late ledger moved open order paid pallet parcel pending quota refund "
    "region return route settled shelf signed stock supplier the to transfer under weekly with"
).split()
WORDS_PER_LINE = 12


def prose(seed: str, tokens: int) -> str:
    draw = random.Random(seed)
    size = tokens * CHARACTERS_PER_TOKEN
    lines = []
    length = 0
    while length < size:
        lines.append(" ".join(draw.choices(WORDS, k=WORDS_PER_LINE)) + ".\n")
        length += len(lines[-1])
    return "".join(lines)[: size - 1] + "."
