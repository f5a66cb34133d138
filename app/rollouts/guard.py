"""Holds back a new version that fails requests which the serving one answered."""

import random
from collections.abc import Iterable, Mapping, Sequence, Set
from time import monotonic
from typing import NamedTuple

import numpy as np

from app.config.settings import Settings
from app.endpoints import Run
from app.errors import describe
from app.rollouts.copies import Replay, RequestCopy
from engine import dtypes, limits
from engine.serving.lifecycle.status import HeldBack
from engine.serving.routing import Servable

_MOST_OF_A_KIND = 64
_MODEL_BYTES, _ALL_BYTES = 16 << 20, 256 << 20
_LARGEST_BYTES = 64 << 20  # of a request, which is then its model's only one
_TURNOVER_SECONDS = 0.1  # so that a full sample of heavy traffic spans seconds, and costs little
_RECENT_SECONDS = 3600.0  # before the newest
_LONGEST_REPLAY_SECONDS = 30.0


class Sample(NamedTuple):
    copy: RequestCopy
    nans: Mapping[tuple[str, str], int]  # in its answer, by signature and output
    taken: float


class Samples:
    """One process's, of each guarded model. A rare kind of request is not crowded out."""

    def __init__(self) -> None:
        self._models: dict[str, dict[tuple[str, str, str], list[Sample]]] = {}
        self._bytes: dict[str, int] = {}  # of the models that have had a request

    def keep_only(self, names: Set[str]) -> None:
        self._models = {name: self._models.get(name, {}) for name in names}
        self._bytes = {name: held for name, held in self._bytes.items() if name in names}

    def add(self, name: str, copy: RequestCopy, runs: Sequence[Run]) -> None:
        if (kinds := self._models.get(name)) is None:
            return
        size, now = len(copy.body), monotonic()
        kept = kinds.setdefault((copy.protocol, copy.api, runs[-1].signature.name), [])
        is_full = len(kept) >= min(_MOST_OF_A_KIND, _MODEL_BYTES // max(size, 1))
        if size > _LARGEST_BYTES or (kept and is_full and now < kept[-1].taken + _TURNOVER_SECONDS):
            return
        kept.append(Sample(copy, _nans(runs), now))
        self._bytes[name] = self._bytes.get(name, 0) + size
        if len(kept) > _MOST_OF_A_KIND:
            self._bytes[name] -= len(kept.pop(random.randrange(len(kept) - 1)).copy.body)
        while self._bytes[name] > _MODEL_BYTES and sum(map(len, kinds.values())) > 1:
            self._shrink(name)
        while sum(self._bytes.values()) > _ALL_BYTES:
            self._shrink(max(self._bytes, key=self._bytes.__getitem__))

    def _shrink(self, name: str) -> None:
        """The oldest of its large requests goes, so that one of them cannot displace all others."""
        kept = max(self._models[name].values(), key=_size)
        sizes = [len(each.copy.body) for each in kept]
        large = max(sizes) // 2
        place = next(place for place, size in enumerate(sizes) if size >= large)
        self._bytes[name] -= len(kept.pop(place).copy.body)

    def recent(self, name: str) -> list[Sample]:
        samples = [each for kept in self._models.get(name, {}).values() for each in kept]
        newest = max((each.taken for each in samples), default=0)
        return [each for each in samples if each.taken > newest - _RECENT_SECONDS]


def _size(samples: Iterable[Sample]) -> int:
    return sum([len(each.copy.body) for each in samples])


def _nans(runs: Sequence[Run]) -> dict[tuple[str, str], int]:
    return {
        (run.signature.name, alias): int(np.count_nonzero(array != array))
        for run in runs
        for alias, array in run.outputs.items()
        if dtypes.is_float(array.dtype) or array.dtype.kind == "c"
    }


class _Fault(NamedTuple):
    cause: str
    detail: str = ""  # it may quote the request


def check(servable: Servable, samples: Sequence[Sample], settings: Settings) -> None:
    """Raises HeldBack at the first request that it fails."""
    for sample in samples:
        token = limits.deadline.set(monotonic() + _LONGEST_REPLAY_SECONDS)
        try:
            fault = _fault(servable, sample, settings)
        finally:
            limits.deadline.reset(token)
        if fault:
            message = (
                f"Held back by the guarded rollout. On a recent {sample.copy.api} request that "
                f"the serving version answered, {fault.cause}"
            )
            raise HeldBack(f"{message} {fault.detail}".strip(), message)


def _fault(servable: Servable, sample: Sample, settings: Settings) -> _Fault | None:
    try:
        replay = Replay(sample.copy, servable, settings)
    except Exception as error:
        return _Fault(f"it gives an error: {describe(error)[1]}")
    last = replay.signatures[-1]
    inputs = (f"{a!r} ({dtypes.name(s.dtype)}, shape {s.shape})" for a, s in last.inputs.items())
    where = f"Signature {last.name!r} takes {', '.join(inputs)}."
    try:
        replay.decode()
        if any(each.stateful or each.is_seeded for each in replay.signatures):
            return None  # to run it would change the answers to real requests
        replay.encode(runs := replay.run())
    except Exception as error:
        node = "".join(f" in {note}" for note in getattr(error, "__notes__", ()))
        code, message = describe(error)
        return _Fault(f"it gives the error {code}{node}. {where}", message)
    had_any = any(sample.nans.values())
    for (signature, alias), count in _nans(runs).items():
        if count > sample.nans.get((signature, alias), count if had_any else 0):
            return _Fault(f"it gives a new NaN in output {alias!r} of signature {signature!r}.")
    return None
