"""Which versions are wanted, and what to do next about it. Pure functions."""

from collections.abc import Collection, Iterable, Mapping, Set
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

    def wanted_at_first(self, stored: Collection[int], stalled: Set[int]) -> set[int]:
        """While nothing serves, the newest other version stands in if all wanted ones stall."""
        wanted = self.wanted(stored)
        for version in sorted(stored, reverse=True) if self.specific is None else ():
            if not wanted <= stalled:
                break
            wanted.add(version)
        return wanted

    def may_add(self, version: int, before: "VersionPolicy") -> bool:
        """Whether a change from `before` to this policy can be what loads that version."""
        return self != before if self.specific is None else version in self.specific


def next_action(
    wanted: Set[int],
    available: Set[int],
    held_back: Set[int],
    weights: Mapping[int, float] | None = None,
    shadow: int | None = None,
) -> tuple[Literal["load", "unload"], int] | None:
    """Unloading comes first, to make room, but the last version stays until another serves.

    `held_back` are the versions that failed and may not be tried again yet. The largest
    weight loads first and the shadow last, so that a canary never stands alone.
    """
    for version in sorted(available - wanted):
        if available - {version, shadow} or version == shadow or not wanted:
            return "unload", version
    if missing := wanted - available - held_back:
        return "load", max(missing, key=lambda v: (v != shadow, (weights or {}).get(v, 0), v))
    return None
