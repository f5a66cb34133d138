"""Holds back a new version that fails requests which the serving one answered."""

from collections.abc import Mapping, Sequence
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

_LONGEST_REPLAY_SECONDS = 30.0


class Sample(NamedTuple):
    copy: RequestCopy
    nans: Mapping[tuple[str, str], int]  # in its answer, by signature and output

    @classmethod
    def of(cls, copy: RequestCopy, runs: Sequence[Run]) -> "Sample":
        return cls(copy, _nans(runs))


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
