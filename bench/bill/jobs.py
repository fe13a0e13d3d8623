"""The agents' workloads: what each round's tool returns, and which facts the model needs when."""

import math
import random
from dataclasses import dataclass
from functools import cached_property

from prose import prose
from tools import TOOL_NAMES

SYSTEM = prose("system", 1500)
TASK = "Go through the records in order, and note the checksum of each."
MOST_ROUNDS = 1000


@dataclass(frozen=True)
class Record:
    """What the call of one round returns."""

    job: str
    round: int
    size: int

    @property
    def name(self) -> str:
        return f"record-{self.round:03}"

    @property
    def tool(self) -> str:
        return TOOL_NAMES[self.round % len(TOOL_NAMES)]

    @property
    def clue(self) -> str:
        """What the model searches for. It does not give the fact away."""
        return f"checksum of {self.name}"

    @cached_property
    def fact(self) -> str:
        value = random.Random(f"{self.job} {self.name}").getrandbits(48)
        return f"{self.clue} is {value:012x}"

    @cached_property
    def text(self) -> str:
        lines = prose(f"{self.job} {self.name}", self.size).split("\n")
        lines[len(lines) // 2] = f"The {self.fact}."
        return "\n".join(lines)


@dataclass(frozen=True)
class Need:
    """The model has to see the fact of `record`. Unless that `is_late`, it calls the tool first."""

    record: Record
    is_late: bool = False


def _job(name: str, sizes: list[int], questions: list[tuple[int, int]]) -> list[Need]:
    """Each of the `questions` is the round after which it comes, and the round it is about."""
    records = [Record(name, round, size) for round, size in enumerate(sizes, 1)]
    needs = []
    for record in records:
        needs.append(Need(record))
        needs += [
            Need(records[about - 1], True) for after, about in questions if after == record.round
        ]
    return needs


def _shift() -> list[Need]:
    sizes = [1500 if round % 10 else 30_000 for round in range(1, 61)]
    return _job("shift", sizes, [(60, 3)])


def _review(name: str, spread: float, questions: int, first_question: int) -> list[Need]:
    rounds = 150
    draw = random.Random(name)
    sizes = [max(60, round(draw.lognormvariate(math.log(1300), spread))) for _ in range(rounds)]
    sizes[draw.randrange(20, rounds - 20)] = 500_000
    moments = [draw.randint(first_question, rounds) for _ in range(questions)]
    return _job(name, sizes, [(after, draw.randint(1, after - 20)) for after in moments])


JOBS = {
    "shift": _shift(),
    "review-1": _review("review-1", spread=1.1, questions=5, first_question=150),
    "review-2": _review("review-2", spread=1.5, questions=10, first_question=100),
    "review-3": _review("review-3", spread=0.8, questions=20, first_question=40),
}
