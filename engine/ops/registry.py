"""The table of kernels, and how one is called.

A kernel is a plain function. It takes the op's inputs by position, a list input as one Python
list, then whichever attributes it needs as keyword-only parameters under TensorFlow's names.
It may also ask for `context` (the model's resources and files) and `node_name`.

It returns its output, or a flat sequence if the op has several or a list of them, or None if it
has none. Outputs are converted to the op's dtypes. Inputs are shared and must not be changed.
"""

import enum
import inspect
import json
import logging
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from engine.dtypes import DType, is_opaque
from engine.errors import EngineError, InvalidInput, ResourceExhausted
from engine.ops.context import Context
from engine.savedmodel.op_defs import Attrs, OpDef, op_def

log = logging.getLogger(__name__)

# How NumPy rejects shapes, indices and numbers that do not fit. Any other exception is our bug.
NUMPY_REFUSALS = (ValueError, IndexError, OverflowError)
Runner = Callable[..., Sequence[Any]]  # flat inputs by position -> flat outputs
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Effect(enum.Flag):
    """What an op does besides computing outputs from inputs."""

    NONE = 0
    CHECKS = enum.auto()  # exists to raise an error, so it runs even if its outputs are unused
    RANDOM = enum.auto()  # differs from call to call
    READS = enum.auto()  # reads the model's resources given as inputs
    WRITES = enum.auto()  # changes them
    SCRATCH = enum.auto()  # makes, reads or changes a resource that lives for one call


@dataclass(frozen=True)
class Kernel:
    function: Callable[..., Any]
    effect: Effect


class _Kernels(MutableMapping[str, Kernel]):
    """Imports a family when a model first needs it. `tools/build_ops_docs.py` writes the index."""

    def __init__(self) -> None:
        self.loaded: dict[str, Kernel] = {}
        families = json.loads(Path(__file__).with_name("index.json").read_bytes())
        self._modules = {op: name for name, ops in families.items() for op in ops.split()}

    def __getitem__(self, name: str) -> Kernel:
        if name not in self.loaded:
            import_module(f"engine.ops.{self._modules[name]}")
        return self.loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._modules or name in self.loaded

    def __setitem__(self, name: str, kernel: Kernel) -> None:
        self.loaded[name] = kernel

    def __delitem__(self, name: str) -> None:
        del self.loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules | self.loaded)

    def __len__(self) -> int:
        return len(self._modules | self.loaded)


KERNELS = _Kernels()


def op(*names: str, effect: Effect = Effect.NONE) -> Callable[[_Function], _Function]:
    """Register a kernel. Names that start with `_` are fused ops of our own."""

    def register(function: _Function) -> _Function:
        for name in names:
            if name in KERNELS.loaded:
                raise ValueError(f"{name} has two kernels")
            KERNELS[name] = Kernel(function, effect)
        return function

    return register


@cache
def _keywords(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]


def is_known_by_name(op_name: str) -> bool:
    """Whether two nodes of this op that differ only in name may be two resources or generators."""
    return op_name in KERNELS and "node_name" in _keywords(KERNELS[op_name].function)


def _input_groups(definition: OpDef | None, attrs: Attrs) -> list[int | slice] | None:
    if definition is None or not any(arg.is_list for arg in definition.inputs):
        return None
    groups: list[int | slice] = []
    start = 0
    for arg in definition.inputs:
        groups.append(slice(start, start + arg.count(attrs)) if arg.is_list else start)
        start += arg.count(attrs)
    return groups


def bind(
    op_name: str, node_name: str, attrs: Attrs, dtypes: Sequence[DType], context: Context | None
) -> Runner:
    """Settle everything about a kernel call that does not depend on its inputs."""
    function, definition = KERNELS[op_name].function, op_def(op_name)
    offered = {**attrs, "context": context, "node_name": node_name}
    keywords = {name: offered[name] for name in _keywords(function) if name in offered}
    groups = _input_groups(definition, attrs)
    single = len(dtypes) == 1 and not (definition and any(a.is_list for a in definition.outputs))
    targets = [None if is_opaque(dtype) else dtype for dtype in dtypes]
    where = f"{op_name} at {node_name!r}"

    def run(*inputs: Any) -> Sequence[Any]:
        try:
            if groups is None:
                result = function(*inputs, **keywords)
            else:
                flat = list(inputs)
                result = function(*[flat[group] for group in groups], **keywords)
            if single:
                return (result if targets[0] is None else np.asarray(result, targets[0]),)
            return [
                value if dtype is None else np.asarray(value, dtype)
                for value, dtype in zip(result if targets else (), targets, strict=True)
            ]
        except EngineError as error:
            if not hasattr(error, "__notes__"):  # only the innermost node of a loop is named
                error.add_note(where)
                error.args = (f"{error} ({where})",)
            raise
        except MemoryError as error:
            raise ResourceExhausted(f"Out of memory: {error} ({where})") from error
        except NUMPY_REFUSALS as error:
            raise InvalidInput(f"{str(error).strip()} ({where})") from error
        except Exception as error:
            log.exception("The kernel of %s failed", where)
            raise EngineError(
                f"Internal error ({type(error).__name__}); the server's log has details. ({where})"
            ) from error

    return run
