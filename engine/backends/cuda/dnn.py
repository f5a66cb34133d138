"""Convolutions through cuDNN's front end, where that is installed."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, NamedTuple

from engine.backends.cuda.handles import Handles
from engine.backends.cuda.program import Addresses, start_of
from engine.backends.cuda.values import FLOAT16, Buffer, Sizes, Value
from engine.dtypes import DType
from engine.ops.core.windows import Windows

log = logging.getLogger(__name__)
_MAX_WORKSPACE_BYTES = 1 << 30
_CACHED_PLANS = 2048


@cache
def frontend() -> Any:
    try:
        return import_module("cudnn")
    except (ImportError, OSError, RuntimeError) as error:
        log.info("Convolutions run as matrix products, because cuDNN is missing: %s", error)
        return None


def create_handle(stream: int) -> object:
    handle = frontend().create_handle()
    frontend().set_stream(handle=handle, stream=stream)
    return handle


class Problem(NamedTuple):
    """Shapes have their channels last: the filter's is [outputs, height, width, inputs]."""

    images: Sizes
    filters: Sizes
    windows: Windows
    dtype: DType
    exact: bool  # without tensor cores, on which float32 means TF32


class Plan(NamedTuple):
    graph: Any
    tensors: Sequence[Any]  # the images, the filter and the result
    workspace_size: int


def describe(problem: Problem, handle: object) -> tuple[Any, list[Any]]:
    cudnn, windows = frontend(), problem.windows
    single = cudnn.data_type.FLOAT
    kind = cudnn.data_type.HALF if problem.dtype == FLOAT16 else single
    graph = cudnn.pygraph(
        io_data_type=kind, intermediate_data_type=single, compute_data_type=single, handle=handle
    )

    def axes(count: int, height: int, width: int, channels: int) -> tuple[list[int], list[int]]:
        strides = [height * width * channels, 1, width * channels, channels]
        return [count, channels, height, width], strides

    def tensor(name: str, shape: Sizes) -> Any:
        sizes, strides = axes(*shape)
        return graph.tensor(name=name, dim=sizes, stride=strides, data_type=kind)

    images, filters = tensor("images", problem.images), tensor("filters", problem.filters)
    result = graph.conv_fprop(
        image=images,
        weight=filters,
        pre_padding=[before for before, _ in windows.margins],
        post_padding=[after for _, after in windows.margins],
        stride=list(windows.strides),
        dilation=list(windows.dilations),
    )
    height, width = windows.output
    sizes, strides = axes(problem.images[0], height, width, problem.filters[0])
    result.set_output(True).set_data_type(kind).set_dim(sizes).set_stride(strides)
    graph.validate()
    graph.build_operation_graph()
    return graph, [images, filters, result]


def plan_for(problem: Problem, stream: Handles) -> Plan | None:
    """None where cuDNN is missing, or has no engine for the problem."""
    if frontend() is None:
        return None
    slot = _slot(problem, stream.gpu.index)
    with stream.gpu.exclusive:
        if not slot:
            slot.append(_plan(problem, stream))
    return slot[0]


@lru_cache(_CACHED_PLANS)
def _slot(_problem: Problem, _gpu: int) -> list[Plan | None]:
    return []


def _plan(problem: Problem, stream: Handles) -> Plan | None:
    cudnn = frontend()
    try:
        graph, tensors = describe(problem, stream.dnn)
        graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        notes = cudnn.numerical_note
        if problem.exact:
            graph.deselect_numeric_notes([notes.TENSOR_CORE, notes.DOWN_CONVERT_INPUTS])
        graph.deselect_workspace_greater_than(_MAX_WORKSPACE_BYTES)
        graph.check_support()
        graph.build_plans()
        return Plan(graph, tensors, graph.get_workspace_size())
    except Exception as error:  # its errors share no other base class
        log.info("A convolution runs as a matrix product, because cuDNN declines: %s", error)
        return None


@dataclass(frozen=True)
class Convolution:
    plan: Plan
    values: Sequence[Value]  # dense, and in the order of the plan's tensors
    workspace: Buffer

    @property
    def buffers(self) -> Sequence[Buffer]:
        return [*(value.buffer for value in self.values), self.workspace]

    def bind(self, stream: Handles, address: Addresses) -> Callable[[], None]:
        starts = [start_of(value, address) for value in self.values]
        pointers = dict(zip(self.plan.tensors, starts, strict=True))
        graph, workspace, handle = self.plan.graph, address(self.workspace), stream.dnn
        return lambda: graph.execute(pointers, workspace, handle=handle)
