"""A bounded sample of recent requests, for each model whose rollout is guarded."""

import random
from collections.abc import Callable, Hashable, Iterable, Set
from time import monotonic
from typing import Generic, NamedTuple, TypeVar

_MOST_OF_A_KIND = 64
_MODEL_BYTES, _ALL_BYTES = 16 << 20, 256 << 20
_LARGEST_BYTES = 64 << 20  # of a request, which is then its model's only one
_TURNOVER_SECONDS = 0.1  # so that a full sample of heavy traffic spans seconds, and costs little
_RECENT_SECONDS = 3600.0  # before the newest
_Sample = TypeVar("_Sample")


class _Kept(NamedTuple, Generic[_Sample]):
    sample: _Sample
    size: int
    taken: float


class RequestSamples(Generic[_Sample]):
    """One process's. A rare kind of request is not crowded out."""

    def __init__(self) -> None:
        self._models: dict[str, dict[Hashable, list[_Kept[_Sample]]]] = {}
        self._bytes: dict[str, int] = {}  # of the models that have had a request

    def keep_only(self, names: Set[str]) -> None:
        self._models = {name: self._models.get(name, {}) for name in names}
        self._bytes = {name: held for name, held in self._bytes.items() if name in names}

    def add(self, name: str, kind: Hashable, size: int, make: Callable[[], _Sample]) -> None:
        """`make` is called only if the request is kept."""
        if (kinds := self._models.get(name)) is None:
            return
        kept, now = kinds.setdefault(kind, []), monotonic()
        is_full = len(kept) >= min(_MOST_OF_A_KIND, _MODEL_BYTES // max(size, 1))
        if size > _LARGEST_BYTES or (kept and is_full and now < kept[-1].taken + _TURNOVER_SECONDS):
            return
        kept.append(_Kept(make(), size, now))
        self._bytes[name] = self._bytes.get(name, 0) + size
        if len(kept) > _MOST_OF_A_KIND:
            self._bytes[name] -= kept.pop(random.randrange(len(kept) - 1)).size
        while self._bytes[name] > _MODEL_BYTES and sum(map(len, kinds.values())) > 1:
            self._shrink(name)
        while sum(self._bytes.values()) > _ALL_BYTES:
            self._shrink(max(self._bytes, key=self._bytes.__getitem__))

    def _shrink(self, name: str) -> None:
        """The oldest of its large requests goes, so that one of them cannot displace all others."""
        kept = max(self._models[name].values(), key=_size)
        large = max(each.size for each in kept) // 2
        place = next(place for place, each in enumerate(kept) if each.size >= large)
        self._bytes[name] -= kept.pop(place).size

    def recent(self, name: str) -> list[_Sample]:
        samples = [each for kept in self._models.get(name, {}).values() for each in kept]
        newest = max((each.taken for each in samples), default=0)
        return [each.sample for each in samples if each.taken > newest - _RECENT_SECONDS]


def _size(samples: Iterable[_Kept[_Sample]]) -> int:
    return sum([each.size for each in samples])
