"""Runs a signature's graph on examples, in ways that leave no trace in the model."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from engine.backends.cpu import CpuBackend
from engine.compile.planner import make_plan
from engine.compile.precision.measure import TOLERANCES, measure
from engine.compile.warmup import rehearsal
from engine.dtypes import Array
from engine.errors import Cancelled, DeadlineExceeded, EngineError, ResourceExhausted
from engine.ir.decline import Decline
from engine.ir.graph import Graph
from engine.ir.op import Runner
from engine.ir.weights import WeightStore
from engine.ops.context import Context
from engine.runtime.options import Options
from engine.runtime.placement import Placement
from engine.runtime.precision import OutputError

Errors = Mapping[str, OutputError]
# A loop that runs until it converges may never end in a lower precision.
_SPARE_SECONDS, _SLOWDOWN = 20.0, 20


class Refused(Exception):
    """The model does not take an example. That is no reason to fail its load."""


class Case(NamedTuple):
    inputs: Sequence[Array]
    wanted: Sequence[Array]  # float32's outputs
    seconds: float  # that they took


class _Unlogged(Placement):
    def _log(self, event: str, reason: str, detail: str) -> None:
        pass


class Trials:
    def __init__(
        self, outputs: Sequence[str], kinds: Mapping[str, str], options: Options, context: Context
    ) -> None:
        self._outputs, self._kinds, self._options, self._context = outputs, kinds, options, context

    def compile(self, graph: Graph) -> Runner:
        """On one thread: a probe has a session for each layer, and each would have a pool."""
        return make_plan(graph, [CpuBackend(1, _Unlogged(), WeightStore())], self._context)

    def answer(
        self, run: Runner, inputs: Sequence[Array], seconds: float = math.inf
    ) -> Sequence[Array]:
        """Seeded ops draw the same numbers each time, from generators that no request uses."""
        resources = self._context.resources
        try:
            with rehearsal(seconds), np.errstate(all="ignore"):
                return run(*inputs)
        except (Cancelled, DeadlineExceeded, ResourceExhausted):
            raise
        except EngineError as error:
            raise Refused(error) from error
        finally:
            for key in [key for key in resources if key[0] == "rehearsal"]:
                del resources[key]

    def errors(self, run: Runner, cases: Sequence[Case]) -> Errors:
        answers: list[Sequence[Array | None]] = [[None] * len(self._outputs)] * len(cases)
        for number, case in enumerate(cases):
            seconds = _SPARE_SECONDS + _SLOWDOWN * case.seconds
            try:
                with suppress(Refused):
                    answers[number] = self.answer(run, case.inputs, seconds)
            except DeadlineExceeded:
                raise Decline("one of its requests does not end in that precision") from None
        errors, options = {}, self._options
        for place, alias in enumerate(self._outputs):
            if kind := self._kinds.get(alias):
                errors[alias] = measure(
                    [answer[place] for answer in answers],
                    [case.wanted[place] for case in cases],
                    kind,
                    options.precision_tolerance or TOLERANCES[options.precision][kind],
                )
        return errors


def excess(errors: Errors) -> float:
    """The largest share of its tolerance that an output's error takes."""
    return max((each.error / each.tolerance for each in errors.values()), default=0.0)
