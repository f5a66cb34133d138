"""Makes and runs cuDNN's plans, through its front end.

The planner's process builds a plan from a description of the card, and this one loads it. Whatever
goes wrong with that, the plan is built here instead.
"""

from __future__ import annotations

import logging
import re
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

from cuda import pathfinder
from cupy_backends.cuda.api import runtime

from engine.backends.cuda.dnn_graphs import Convolution, Problem, described
from engine.backends.cuda.errors import DeviceFull, LibraryError, PlanRefused
from engine.backends.cuda.handles import Handles
from engine.backends.cuda.planner import Planner
from engine.backends.cuda.program import Addresses, start_of
from engine.backends.cuda.values import Buffer, Value

log = logging.getLogger(__name__)
PLANNER = Planner()
_MAX_WORKSPACE_BYTES = 1 << 30
_CACHED_PLANS = 8192
# The front end calls these "not supported" too, though they say nothing of the problem.
_PASSING = re.compile(r"(?<!Reason): CUDNN_STATUS_(ALLOC|INTERNAL_ERROR|EXECUTION_F|NOT_INIT)")


class PassingFailure(LibraryError):
    """cuDNN made no plan, but may if it is asked again."""


@cache
def frontend() -> Any:
    try:
        # It opens these by their bare names, which finds those of pip only once they are loaded.
        for name in ("cudart", "nvrtc", "cublasLt", "cudnn"):
            pathfinder.load_nvidia_dynamic_lib(name)
        return import_module("cudnn")
    except (ImportError, OSError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        log.info("Convolutions run as matrix products, because cuDNN is missing: %s", cause)
        return None


def create_handle(stream: int) -> object:
    handle = frontend().create_handle()
    frontend().set_stream(handle=handle, stream=stream)
    return handle


def build(problem: Problem, **device: Any) -> Any:
    cudnn = frontend()
    graph, notes = described(cudnn, problem, **device), cudnn.numerical_note
    graph.validate()
    graph.build_operation_graph()
    graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    inexact = [notes.TENSOR_CORE, notes.DOWN_CONVERT_INPUTS] if problem.exact else []
    graph.deselect_numeric_notes([notes.REDUCED_PRECISION_REDUCTION, *inexact])
    if isinstance(problem, Convolution):  # compiling one takes seconds, and a model has dozens
        graph.deselect_behavior_notes([cudnn.behavior_note.RUNTIME_COMPILATION])
    graph.deselect_workspace_greater_than(_MAX_WORKSPACE_BYTES)
    graph.check_support()
    graph.build_plans()
    return graph


def serialised_plan(problem: Problem, card: str) -> bytes | None:
    """Runs in the planner's process, which creates no handle. None if there is no engine."""
    try:
        graph = build(problem, device_property=frontend().create_device_properties(card))
    except Exception as error:
        if is_unsupported(error):
            return None
        raise
    return bytes(graph.serialize())


@cache
def _card(gpu: int) -> str:
    return str(frontend().create_device_properties(gpu).serialize())


def _deserialised(serialised: bytes, stream: Handles) -> Any:
    """That compiles nothing: a kernel that was compiled for the plan is among its bytes."""
    handle = stream.dnn
    graph = frontend().pygraph(handle=handle)
    # Outside a capture the front end rehearses the plan in one of its own. There it allocates and
    # frees, so it waits for the whole device with the GIL held, and a failure never ends it.
    with stream.gpu.exclusive:
        runtime.streamBeginCapture(stream.handle, runtime.streamCaptureModeRelaxed)
        try:
            graph.deserialize(handle, list(serialised))
        finally:
            runtime.graphDestroy(runtime.streamEndCapture(stream.handle))
    return graph


class Plan:
    """Running a graph changes it, so each stream, which one thread holds at a time, has its own."""

    def __init__(self, problem: Problem, graph: Any, from_planner: bytes = b"") -> None:
        self.problem, self.is_refused = problem, False
        self.is_from_planner = bool(from_planner)
        self.workspace_size: int = graph.get_workspace_size()
        self._unclaimed = [graph]
        self._graphs: weakref.WeakKeyDictionary[Handles, Any] = weakref.WeakKeyDictionary()
        try:
            self._serialised = from_planner or bytes(graph.serialize())
        except Exception as error:  # not every engine can
            log.debug("A plan of cuDNN's will be built again for each stream: %s", error)
            self._serialised = b""

    def graph_for(self, stream: Handles) -> Any:
        with stream.gpu.exclusive:
            if stream not in self._graphs:
                graph = self._unclaimed.pop() if self._unclaimed else self._copy(stream)
                if graph.get_workspace_size() > self.workspace_size:
                    raise LibraryError("a copy of it needs more workspace")
                self._graphs[stream] = graph
            return self._graphs[stream]

    def _copy(self, stream: Handles) -> Any:
        if self._serialised:
            try:
                return _deserialised(self._serialised, stream)
            except Exception as error:
                log.debug("A plan of cuDNN's is built again, as it cannot be copied: %s", error)
                if self.is_from_planner:
                    PLANNER.report(f"its plan cannot be copied: {error}")
        return build(self.problem, handle=stream.dnn)

    def refusal(self, error: Exception) -> Exception:
        if "ALLOC" in str(error):
            return DeviceFull(f"cuDNN has no memory: {error}")
        if self.is_from_planner:
            PLANNER.report(f"its plan does not run: {error}")
            PLANNER.suspend()  # each such plan costs another trace
        else:
            log.warning("cuDNN would not run one of its plans, so a slower way is taken: %s", error)
        self.is_refused = True
        return PlanRefused(str(error))


def plan_for(problem: Problem, stream: Handles) -> Plan | None:
    """None where cuDNN is missing, or has no engine for the problem. May raise PassingFailure.

    Unless it `is_planned`, the caller must hold the stream.
    """
    if frontend() is None:
        return None
    slot = _slot(problem, stream.gpu.index)
    if not slot:
        slot.append(_plan(problem, stream))
    elif _needs_rebuilding(slot[0]):
        slot[0] = _plan_here(problem, stream)
    return plan if (plan := slot[0]) and not plan.is_refused else None


def is_planned(problem: Problem, stream: Handles) -> bool:
    """Whether `plan_for` would answer at once."""
    if frontend() is None:
        return True
    slot = _slot(problem, stream.gpu.index)
    return bool(slot) and not _needs_rebuilding(slot[0])


def _needs_rebuilding(plan: Plan | None) -> bool:
    return plan is not None and plan.is_refused and plan.is_from_planner


@lru_cache(_CACHED_PLANS)
def _slot(_problem: Problem, _gpu: int) -> list[Plan | None]:
    return []


def _plan(problem: Problem, stream: Handles) -> Plan | None:
    try:
        if serialised := PLANNER.call(serialised_plan, problem, _card(stream.gpu.index)):
            return Plan(problem, _deserialised(serialised, stream), serialised)
    except Exception as error:
        PLANNER.report(error)
        return _plan_here(problem, stream)
    # Some engines may need a handle, so only this process can tell that there is none. A refusal
    # compiles nothing.
    if plan := _plan_here(problem, stream):
        PLANNER.report(f"it found no engine for {problem}")
    return plan


def _plan_here(problem: Problem, stream: Handles) -> Plan | None:
    try:
        handle = stream.dnn
        with stream.gpu.exclusive:
            return Plan(problem, build(problem, handle=handle))
    except Exception as error:  # its errors share no other base class
        if not is_unsupported(error):
            log.warning("cuDNN failed to plan, so a slower way is taken for now: %s", error)
            raise PassingFailure(str(error)) from error
        log.debug("cuDNN has no engine for %s: %s", problem, error)
        return None


def is_unsupported(error: Exception) -> bool:
    message = str(error)
    if "No valid engine configs" in message:  # engines give all sorts of statuses for a plain no
        return "ALLOC" not in message
    is_declined = isinstance(error, frontend().cudnnGraphNotSupportedError)
    return (is_declined or "NOT_SUPPORTED" in message) and not _PASSING.search(message)


@dataclass(frozen=True)
class Execution:
    plan: Plan
    values: Sequence[Value]  # in the order of the problem's tensors, the result last
    workspace: Buffer
    library = "cudnn"

    @property
    def buffers(self) -> Sequence[Buffer]:
        return [*(value.buffer for value in self.values), self.workspace]

    def bind(self, stream: Handles, address: Addresses) -> Callable[[], None]:
        pointers = {uid: start_of(value, address) for uid, value in enumerate(self.values, 1)}
        plan, workspace = self.plan, address(self.workspace)
        try:
            graph, handle = plan.graph_for(stream), stream.dnn
        except Exception as error:
            raise plan.refusal(error) from error

        def launch() -> None:
            try:
                graph.execute(pointers, workspace, handle=handle)
            except Exception as error:
                raise plan.refusal(error) from error

        return launch
