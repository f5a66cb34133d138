"""Graphs. Nodes never change once built, so graphs can share them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from engine import dtypes as dtype_names
from engine.dtypes import Array, DType
from engine.ir.dims import Shape
from engine.ir.op import Attrs, Effect, Op

INPUT, CONSTANT = Op("Input"), Op("Const")
EVERY_OUTPUT = -1
_MUST_RUN = Effect.CHECKS | Effect.WRITES | Effect.SCRATCH


class Tensor:
    __slots__ = ("dtype", "index", "node", "shape", "symbolic_value", "value")

    def __init__(self, node: Node, index: int, dtype: DType) -> None:
        self.node, self.index, self.dtype = node, index, dtype
        self.shape: Shape | None = None  # None: not even the rank is known
        self.value: Any = None  # a constant's array or resource
        self.symbolic_value: Array | None = None  # of a small tensor computed from shapes, as Dims

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def is_input(self) -> bool:
        return self.node.definition is INPUT

    @property
    def is_constant(self) -> bool:
        return self.value is not None

    def __repr__(self) -> str:
        return f"{self.node.name}:{self.index}<{dtype_names.name(self.dtype)} {self.shape}>"


class Node:
    """One op. Function attributes hold Graphs; all attributes of the op are present."""

    __slots__ = (
        "attrs", "definition", "effect", "inputs", "name", "op", "outputs", "serves", "source",
    )  # fmt: skip

    def __init__(
        self,
        definition: Op,
        name: str,
        inputs: Iterable[Tensor],
        attrs: Attrs,
        dtypes: Iterable[DType],
        serves: int = EVERY_OUTPUT,
        source: str = "",
    ) -> None:
        self.definition, self.op, self.name, self.attrs = definition, definition.name, name, attrs
        self.source = source or self.op  # the op as the model's file calls it
        self.inputs = tuple(inputs)
        self.outputs = tuple(Tensor(self, i, dtype) for i, dtype in enumerate(dtypes))
        self.serves = serves  # a bit for each graph output whose fetching makes this node run
        self.effect = definition.effect
        for subgraph in self.subgraphs():
            self.effect |= subgraph.effect

    def copy(
        self,
        inputs: Iterable[Tensor],
        attrs: Attrs | None = None,
        dtypes: Iterable[DType] | None = None,
    ) -> Node:
        """Its outputs are new, and nothing is known of them yet."""
        attrs = self.attrs if attrs is None else attrs
        dtypes = self.dtypes if dtypes is None else dtypes
        return Node(self.definition, self.name, inputs, attrs, dtypes, self.serves, self.source)

    @property
    def place(self) -> str:
        """For messages."""
        return f"{self.source} at {self.name!r}"

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return tuple(tensor.dtype for tensor in self.outputs)

    @property
    def must_run(self) -> bool:
        """Whether it runs even when nothing uses its outputs."""
        return self.effect is not Effect.NONE and bool(self.effect & _MUST_RUN)

    def subgraphs(self) -> list[Graph]:
        found = []
        for value in self.attrs.values():
            if type(value) is Graph:
                found.append(value)
            elif type(value) is tuple and value and type(value[0]) is Graph:
                found += value
        return found

    def map_subgraphs(self, change: Callable[[Graph], Any]) -> dict[str, Any]:
        """The attributes, with each graph among them replaced."""

        def mapped(value: Any) -> Any:
            if type(value) is tuple and value and type(value[0]) is Graph:
                return tuple(map(change, value))
            return change(value) if type(value) is Graph else value

        return {name: mapped(value) for name, value in self.attrs.items()}

    def __repr__(self) -> str:
        return f"{list(self.outputs)} = {self.op}({', '.join(t.node.name for t in self.inputs)})"


def make_input(name: str, dtype: DType, shape: Shape | None = None) -> Tensor:
    (tensor,) = Node(INPUT, name, (), {}, [dtype]).outputs
    tensor.shape = shape
    return tensor


def make_constant(name: str, value: Any, dtype: DType) -> Tensor:
    (tensor,) = Node(CONSTANT, name, (), {}, [dtype]).outputs
    tensor.value = value
    tensor.shape = None if dtype_names.is_opaque(dtype) else value.shape
    return tensor


@dataclass(frozen=True, eq=False)
class Graph:
    """`nodes` leaves out inputs and constants. Their order is one in which they can run, and
    is the only record of control dependencies: nodes with effects must keep it."""

    inputs: Sequence[Tensor]
    nodes: Sequence[Node]
    outputs: Sequence[Tensor]

    @property
    def effect(self) -> Effect:
        combined = Effect.NONE
        for effect in {node.effect for node in self.nodes}:
            combined |= effect
        return combined

    def walk(self) -> Iterator[Node]:
        """Every node, those of subgraphs too."""
        for node in self.nodes:
            yield node
            for subgraph in node.subgraphs():
                yield from subgraph.walk()

    def uses(self) -> Counter[Tensor]:
        return Counter([*(t for node in self.nodes for t in node.inputs), *self.outputs])

    def pruned(self, keep: Callable[[Node], bool] = lambda node: node.must_run) -> Graph:
        """Without the nodes that neither an output nor a node to `keep` needs."""
        needed = {tensor.node for tensor in self.outputs}
        kept = []
        for node in reversed(self.nodes):
            if node in needed or keep(node):
                kept.append(node)
                needed.update(tensor.node for tensor in node.inputs)
        return Graph(self.inputs, kept[::-1], self.outputs)

    def selecting(self, positions: Sequence[int]) -> Graph:
        """What TensorFlow would run if only these outputs were fetched."""
        mask = sum(1 << position for position in positions)
        chosen = Graph(self.inputs, self.nodes, [self.outputs[i] for i in positions])
        return chosen.pruned(lambda node: node.must_run and bool(node.serves & mask))

    def __str__(self) -> str:
        lines = [f"inputs {list(self.inputs)}", *map(repr, self.nodes)]
        return "\n".join([*lines, f"outputs {list(self.outputs)}"])
