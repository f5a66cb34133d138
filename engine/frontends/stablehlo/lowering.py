"""Lowers the ops of a region, each by its rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np

from engine.dtypes import DType
from engine.frontends.stablehlo.arrays import ArrayScope
from engine.frontends.stablehlo.module import (
    Module,
    Operation,
    Region,
    Result,
    TensorType,
    Unsupported,
)
from engine.frontends.stablehlo.scope import BOOL, FLOAT32
from engine.frontends.stablehlo.values import Value
from engine.ir.dims import Dim
from engine.ir.graph import Node, Tensor
from engine.rewrite.builder import Environment

# Gets the scope, the op and its operands. Returns its result, or a list if it has several or none.
Rule = Callable[..., Any]
_Rule = TypeVar("_Rule", bound=Rule)
RULES: dict[str, Rule] = {}
ON_ELEMENTS = {"call"}  # the ops that need not know their operands' shapes
_MAX_CALL_DEPTH = 64
MAX_OPS = 500_000  # once calls are inlined


def lowers(*names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def held_as(dtype: DType) -> DType:
    """Narrow types are computed in wider ones, as XLA does on a CPU."""
    if dtype.isbuiltin == 1:
        return dtype
    return np.dtype(dtype.name.rstrip("24") + "8") if "int" in dtype.name else FLOAT32


@dataclass
class Call:
    """One XlaCallModule node, while it is lowered."""

    module: Module
    node: Node
    # Adds one of the TensorFlow functions that the module may call back, to a list of nodes.
    call_back: Callable[[int, Sequence[Tensor], list[Node]], Sequence[Tensor]]
    ops_left: int = MAX_OPS
    depth: int = 0
    equal_sizes: dict[Dim, Dim] = field(default_factory=dict)  # as shape assertions have shown
    unchecked: set[Tensor] = field(default_factory=set)  # arguments that assertions must precede


class Lowering(ArrayScope):
    def __init__(self, environment: Environment, call: Call, parent: Self | None = None) -> None:
        super().__init__(environment, parent)
        self.site = call
        self.values: dict[Result, Any] = parent.values if parent else {}
        self.is_mapping = False
        self.steps: tuple[Dim, Dim] | None = None  # in a counted loop, its index and its count
        self.step_writes: dict[Tensor, tuple[Tensor, Value, bool]] = {}
        self.columns: dict[Value, Sequence[Value]] = {}  # of what was joined along its last axis

    def inner(self) -> Self:
        return type(self)(self.builder.environment, self.site, self)

    def function(self, name: str) -> Region:
        if not isinstance(name, str) or name not in self.site.module:
            raise ValueError("it calls a function that it lacks")
        return self.site.module[name]

    def run(self, region: Region, arguments: Sequence[Any]) -> list[Any]:
        if len(arguments) != len(region.parameters):
            raise ValueError(
                f"a region takes {len(region.parameters)} values, not {len(arguments)}"
            )
        if self.site.depth > _MAX_CALL_DEPTH:
            raise ValueError(f"its calls are recursive, or nest more than {_MAX_CALL_DEPTH} deep")
        self.site.depth += 1
        origin = self.builder.origin
        try:
            self.values.update(zip(region.parameters, arguments, strict=True))
            for op in region.ops[:-1]:
                self._lower(op)
            return [self.operand(result) for result in region.returned]
        finally:
            self.site.depth -= 1
            self.builder.origin = origin

    def apply(self, region: Region, arguments: Sequence[Value]) -> list[Value]:
        """A region that was written for scalars, on each element of whole values."""
        was_mapping, self.is_mapping = self.is_mapping, True
        results = self.run(region, arguments)
        self.is_mapping = was_mapping
        return [result.moved(range(result.rank), arguments[0].shape) for result in results]

    def operand(self, result: Result) -> Any:
        """An argument of the module is used only once the shape assertions have passed."""
        value = self.values[result]
        if isinstance(value, Value) and value.tensor in self.site.unchecked:
            checked = self.call("AfterChecks", value.tensor)
            shape = [self.site.equal_sizes.get(size, size) for size in value.shape]
            return self.reshaped(Value(checked, value.layout, value.shape), shape)
        return value

    def _lower(self, op: Operation) -> None:
        self.site.ops_left -= 1
        if self.site.ops_left < 0:
            raise ValueError(f"it has more than {MAX_OPS} ops once its calls are inlined")
        node = self.site.node
        self.builder.origin = Node(node.definition, node.name, (), {}, (), node.serves, op.name)
        measures = op.name == "get_dimension_size"
        operands = [self.values[r] if measures else self.operand(r) for r in op.operands]
        if op.name not in RULES:
            raise Unsupported(op.name)
        if self.is_mapping and op.name not in ON_ELEMENTS and any(v.rank for v in operands):
            raise Unsupported(f"{op.name} inside a reduction or a comparison")
        made = RULES[op.name](self, op, *operands)
        results = made if isinstance(made, list) else [made]
        for result, value in zip(op.results, results, strict=True):
            self.values[result] = self._typed(op, value, result.type)

    def _typed(self, op: Operation, value: Any, declared: Any) -> Any:
        if not isinstance(declared, TensorType):
            if declared == "quantised":
                raise Unsupported("quantised tensors")
            return value
        is_open = declared.shape is None or (self.is_mapping and not declared.shape)
        shape: Any = (None,) * value.rank if is_open else declared.shape
        fits = len(shape) == value.rank and all(
            wanted in (None, size) or not isinstance(size, int)
            for wanted, size in zip(shape, value.shape, strict=True)
        )
        if not fits or value.tensor.dtype != held_as(declared.dtype):
            raise ValueError(f"the result of {op.name} is not of the type that it declares")
        sizes = tuple(size if n is None else n for n, size in zip(shape, value.shape, strict=True))
        if 0 in sizes:  # core ops refuse some empty tensors, which StableHLO's take
            return self.filled(0, value.tensor.dtype, sizes)
        return Value.of(value.tensor, value.layout, sizes)

    def token(self) -> Value:
        """Nodes with effects keep their order, so nothing need pass between them."""
        return self.filled(False, BOOL)

    def rounded(self, value: Value, dtype: DType) -> Value:
        """To a type that is held as a wider one."""
        if held_as(dtype) == dtype:
            return value
        return self.pointwise("RoundTo", value, narrow=dtype)
