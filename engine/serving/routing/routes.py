"""Which of one model's versions answer what."""

from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, field
from itertools import starmap
from typing import NamedTuple

from engine.serving.routing.servable import Servable
from engine.serving.routing.split import Shares, shares_of


@dataclass(frozen=True)
class Wishes:
    """What the operator asks for, whether or not those versions are available."""

    labels: Mapping[str, int] = field(default_factory=dict)
    weights: Mapping[int, float] = field(default_factory=dict)  # all above zero
    shadow: int | None = None
    preferred: Collection[int] = ()  # without weights, the newest of these answers

    def newest(self, available: Collection[int]) -> dict[int, float]:
        others = {*available} - {self.shadow}
        return {max(others & {*self.preferred} or others): 1.0} if others else {}

    def asked(self, available: Collection[int]) -> Mapping[int, float]:
        """The weights of the versions that should take the traffic."""
        return self.weights or self.newest(available)


class Choices(NamedTuple):
    """What is in force. Other processes are sent it."""

    labels: Mapping[str, int]
    shares: Shares
    default: int | None
    shadow: int | None


class Routes:
    """One model's. Each mapping is replaced whole, so a scrape can read it on another thread."""

    def __init__(self) -> None:
        self._settled: Shares = {}  # the last division that could be made as asked
        self.set({}, Choices({}, {}, None, None))

    def set(self, available: Mapping[int, Servable], choices: Choices) -> None:
        self.available, self.choices = dict(sorted(available.items())), choices
        self.labels = choices.labels
        # Of the requests that name no version. Empty: `default` takes all.
        self.shares = choices.shares
        self.default = None if choices.default is None else available[choices.default]
        self.shadow = None if choices.shadow is None else available[choices.shadow]

    def update(self, available: Mapping[int, Servable], wishes: Wishes, barred: Set[int]) -> None:
        """A moved label, or a changed split, stays as it was until its versions are available.

        The `barred` answer only callers who name them.
        """
        kept = {label: old for label, old in self.labels.items() if old in available}
        labels = {
            label: new if new in available else kept.get(label, new)
            for label, new in wishes.labels.items()
        }
        shares = self._divide(available.keys(), wishes, barred)
        default = max(shares, key=shares.__getitem__, default=None)
        shadow = wishes.shadow if wishes.shadow in available.keys() - shares.keys() else None
        self.set(available, Choices(labels, shares if wishes.weights else {}, default, shadow))

    def takes_traffic(self, version: int) -> bool:
        """Whether it answers requests that name no version."""
        return version in self.shares or version == self.choices.default

    def _divide(self, available: Collection[int], wishes: Wishes, barred: Set[int]) -> Shares:
        others = {*available} - {wishes.shadow, *barred}
        asked, newest = wishes.asked(available), wishes.newest(others)
        if asked and asked.keys() <= others:
            self._settled = shares_of(asked, others)
        # A version that is made the shadow goes on answering only until another can.
        choices = (self._settled, others), (asked, others), (newest, others)
        return next(filter(None, starmap(shares_of, choices)), shares_of(self._settled, available))
