"""Anthropic's list prices, and what a request costs at them."""

from dataclasses import dataclass

CHARACTERS_PER_TOKEN = 4


def tokens(text: str) -> int:
    return -(-len(text) // CHARACTERS_PER_TOKEN)


@dataclass(frozen=True)
class Usage:
    """The tokens of one request. No token is in two of the counts."""

    fresh: int = 0
    read: int = 0
    written_5m: int = 0
    written_1h: int = 0
    output: int = 0

    @property
    def written(self) -> int:
        return self.written_5m + self.written_1h


@dataclass(frozen=True)
class Model:
    """Prices are in dollars for a million tokens."""

    name: str
    window: int
    shortest_cached_prefix: int
    input: float
    read: float
    output: float

    def cost(self, usage: Usage) -> float:
        as_input = usage.fresh + 1.25 * usage.written_5m + 2 * usage.written_1h
        return (as_input * self.input + usage.read * self.read + usage.output * self.output) / 1e6


MODELS = {
    model.name: model
    for model in (
        Model("claude-haiku-4-5", 200_000, 4096, input=1, read=0.1, output=5),
        Model("claude-sonnet-5-5", 1_000_000, 512, input=2, read=0.1, output=10),
    )
}
