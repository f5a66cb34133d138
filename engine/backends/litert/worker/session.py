"""Calls one model's interpreters.

It uses the binding beneath `Interpreter`, which alone can address any subgraph by number.
"""

import ctypes
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .wire import Shapes

_Arrays = Sequence[NDArray[Any]]
_REFUSALS = (RuntimeError, ValueError)
_CHECKED_SHAPES = 1024
_M_PERTURB = -6


class Failure(Exception):
    """Its arguments are the stage, and the cause. The stages are model, limit, shapes and run."""


class Entry(NamedTuple):
    """A subgraph that can be called."""

    subgraph: int
    inputs: tuple[int, ...]
    input_types: tuple[str, ...]
    outputs: tuple[int, ...]
    output_types: tuple[str, ...]
    cleared: tuple[int, ...]  # tensors that their op may fill only in part
    limited: tuple[int, ...]  # tensors that are not weights
    stateful_layers: frozenset[int]  # the subgraphs that it reaches which have any


class Program(NamedTuple):
    entries: dict[int, Entry]  # by subgraph
    keeps_state: bool  # so one interpreter must answer every call


class _Interpreter:
    def __init__(self, library: Any, content: bytes, threads: int, delegates: bool) -> None:
        kinds = library.OpResolverType
        kind = kinds.BUILTIN if delegates else kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        with _stage("model"):
            self._owner = library.Interpreter(
                model_content=content, num_threads=threads, experimental_op_resolver_type=kind
            )
        self.native = self._owner._interpreter
        self._shapes: dict[int, Shapes] = {}

    def prepare(self, entry: Entry, shapes: Shapes) -> None:
        if self._shapes.get(entry.subgraph) != shapes:
            self._shapes.pop(entry.subgraph, None)
            with _stage("shapes"):
                for index, shape in zip(entry.inputs, shapes, strict=True):
                    sizes = np.array(shape, np.int32)
                    self.native.ResizeInputTensor(index, sizes, False, entry.subgraph)
                self.native.AllocateTensors(entry.subgraph)
            self._shapes[entry.subgraph] = shapes

    def run(self, entry: Entry, inputs: _Arrays, shapes: Shapes) -> _Arrays:
        native, subgraph = self.native, entry.subgraph
        self.prepare(entry, shapes)
        try:
            if 0 in entry.stateful_layers:
                native.ResetVariableTensors()
            for index in entry.cleared:
                with suppress(ValueError):  # it has no memory yet
                    native.tensor(native, index, subgraph)[...] = 0
            for index, array in zip(entry.inputs, inputs, strict=True):
                if array.dtype.hasobject and not array.ndim:  # it would be read as a pointer
                    array = np.ndarray((), f"S{len(array.item())}", array.item())
                if array.size or array.dtype.hasobject:
                    native.SetTensor(index, array, subgraph)
            native.Invoke(subgraph)
            pairs = zip(entry.outputs, entry.output_types, strict=True)
            return [self._output(subgraph, index, dtype) for index, dtype in pairs]
        except _REFUSALS as error:
            raise Failure("run", str(error)) from None

    def _output(self, subgraph: int, index: int, dtype: str) -> NDArray[Any]:
        try:
            value = self.native.GetTensor(index, subgraph)
        except ValueError:  # an empty tensor may have no memory
            if 0 not in (shape := self.native.TensorSize(index, subgraph).tolist()):
                raise
            return np.empty(shape, dtype)
        return np.asarray(value, dtype)

    def check_sizes(self, entry: Entry, limit: int) -> None:
        subgraph = entry.subgraph
        for index in entry.limited:
            with suppress(ValueError):  # a type that NumPy lacks
                shape = self.native.TensorSize(index, subgraph).tolist()
                size = math.prod(shape) * np.dtype(self.native.TensorType(index, subgraph)).itemsize
                if size > limit:
                    raise Failure(
                        "limit",
                        f"A tensor of shape {shape} needs {size} bytes, but max_tensor_bytes "
                        f"is {limit}.",
                    )


class Session:
    def __init__(self, library: Any, content: bytes, program: Program) -> None:
        """`library` is the module that holds `Interpreter`."""
        self._library, self._content, self.program = library, content, program
        self._interpreters: dict[int, _Interpreter] = {}  # by their threads
        self.check = lru_cache(_CHECKED_SHAPES)(self._check)
        self.left_delegate = ""  # why the last call did

    def _new(self, threads: int = 1, delegates: bool = False) -> _Interpreter:
        return _Interpreter(self._library, self._content, threads, delegates)

    def _check(self, subgraph: int, shapes: Shapes, limit: int) -> bool:
        """The builtin kernels check their operands' shapes, and XNNPACK's do so only in part.

        Returns whether such a call needs a new interpreter.
        """
        checker, entry = self._new(), self.program.entries[subgraph]
        try:
            checker.prepare(entry, shapes)
        finally:
            checker.check_sizes(entry, limit)
        is_unclearable = any(entry.stateful_layers)  # LiteRT resets subgraph 0 alone
        return not self.program.keeps_state and (is_unclearable or any(0 in s for s in shapes))

    def run(
        self, subgraph: int, inputs: _Arrays, shapes: Shapes, threads: int, limit: int
    ) -> _Arrays:
        program, self.left_delegate = self.program, ""
        if self.check(subgraph, shapes, limit):
            return self._run_afresh(subgraph, inputs, shapes)
        if threads not in self._interpreters:
            self._interpreters[threads] = self._new(threads, delegates=True)
        try:
            return self._interpreters[threads].run(program.entries[subgraph], inputs, shapes)
        except Failure as failure:
            stage, cause = failure.args
            if program.keeps_state:
                raise
            is_delegates = "xnn" in cause.lower()
            # A loop that fails leaves its tensors half handed over.
            if is_delegates or stage != "run" or "(WHILE)" in cause or "(IF)" in cause:
                del self._interpreters[threads]
            if not is_delegates:
                raise
        outputs, self.left_delegate = self._run_afresh(subgraph, inputs, shapes), cause
        return outputs

    def _run_afresh(self, subgraph: int, inputs: _Arrays, shapes: Shapes) -> _Arrays:
        """In zeroed memory: a kernel with no input may leave its output as it finds it."""
        with _zeroed_allocations():
            return self._new().run(self.program.entries[subgraph], inputs, shapes)

    def forget(self) -> None:
        """An interpreter keeps the memory of its largest call."""
        if not self.program.keeps_state:
            self._interpreters.clear()


@contextmanager
def _stage(name: str) -> Iterator[None]:
    try:
        yield
    except (*_REFUSALS, OverflowError) as error:
        raise Failure(name, str(error)) from None


@contextmanager
def _zeroed_allocations() -> Iterator[None]:
    """glibc fills new blocks with this byte's complement."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)
    mallopt(_M_PERTURB, 0xFF)
    try:
        yield
    finally:
        mallopt(_M_PERTURB, 0)
