"""Counters and histograms that cost a request a dictionary look-up and an addition.

They take no lock: the GIL changes hands at calls and loops, never within an addition.
A series exists from its first use. A family without a help text is left out of scrapes.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import Any

Labels = tuple[Any, ...]
VERSION = ("model", "version")
SIGNATURE = (*VERSION, "signature")


class Counter(dict[Labels, float]):
    def __init__(self, name: str, help: str, *label_names: str) -> None:
        self.name, self.help, self.label_names = name, help, label_names

    def __missing__(self, labels: Labels) -> float:
        return 0

    @property
    def kind(self) -> str:
        return "counter" if self.name.endswith("_total") else "untyped"  # as TensorFlow's are named


class Gauge(Counter):
    kind = "gauge"


class Buckets:
    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds, self.counts, self.total = bounds, [0] * (len(bounds) + 1), 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


class Histogram(dict[Labels, Buckets]):
    kind = "histogram"

    def __init__(self, name: str, help: str, bounds: Sequence[float], *label_names: str) -> None:
        self.name, self.help, self.bounds, self.label_names = name, help, bounds, label_names

    def __missing__(self, labels: Labels) -> Buckets:
        return self.setdefault(labels, Buckets(self.bounds))


Family = Counter | Histogram


def exponential(first: float, factor: float, count: int) -> list[float]:
    return [first * factor**i for i in range(count)]


def families_of(owner: object) -> list[Family]:
    return [value for value in vars(owner).values() if isinstance(value, Family)]


def forget(families: Iterable[dict[Labels, Any]], model: str, version: int) -> None:
    """Drop an unloaded version's series, or they would pile up with every rollout."""
    for family in families:
        for labels in list(family):
            if labels[:2] == (model, version):
                del family[labels]
