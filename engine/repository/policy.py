"""Which versions are wanted, and what to do next about it. Pure functions."""

from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class VersionPolicy:
    latest: int | None = 1  # how many; None is all
    specific: frozenset[int] | None = None  # replaces `latest`

    def wanted(self, stored: Iterable[int]) -> set[int]:
        if self.specific is not None:
            return set(stored) & self.specific
        return set(sorted(stored, reverse=True)[: self.latest])


def next_action(
    wanted: Set[int], available: Set[int], held_back: Set[int]
) -> tuple[Literal["load", "unload"], int] | None:
    """Unloading comes first, to make room, but the last version stays until another serves.

    `held_back` are the versions that failed and may not be tried again yet.
    """
    unwanted = available - wanted
    if unwanted and (len(available) > 1 or not wanted):
        return "unload", min(unwanted)
    if missing := wanted - available - held_back:
        return "load", max(missing)
    return None
