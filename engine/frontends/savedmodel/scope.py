"""The names that stored nodes give their outputs, and the tensors that those became."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from copy import copy
from typing import Any, NamedTuple, Self

from engine.dtypes import DType
from engine.errors import LoadError
from engine.frontends.savedmodel.frames import node_name
from engine.ir.graph import Node, Tensor
from engine.ops.registry import get_op
from engine.ops.schemas import schema_of
from engine.protos import Message


class Value(NamedTuple):
    """A tensor, or a TF1 reference: then `tensor` is the variable and `holds` its dtype."""

    tensor: Tensor
    holds: DType | None = None


class Scope(ABC):
    """The top-level graph, one call of a function, or one part of a TF1 loop or cond."""

    def __init__(
        self,
        stored: Mapping[str, Message],
        given: MutableMapping[str, Value],
        nodes: list[Node],
        callers: tuple[str, ...],
    ) -> None:
        self.stored, self.nodes, self.callers = stored, nodes, callers
        self.values = given  # by every name under which a node may refer to them
        self.undefined: dict[str, Value] = {}

    @abstractmethod
    def add(self, stored: Message, serves: int) -> None:
        """Import one node, whose inputs are in scope."""

    @abstractmethod
    def add_all(self, roots: Sequence[tuple[str, int]]) -> None:
        """Add the nodes that `roots` need. Each root comes with its `Node.serves` bits."""

    def resolve(self, reference: str) -> Value:
        if (value := self.find(reference)) is None:
            raise LoadError(f"the graph has no tensor {reference!r}")
        return value

    def find(self, reference: str) -> Value | None:
        value = self.values.get(reference) or self.values.get(f"{reference}:0")
        return value or self.undefined.get(node_name(reference))

    def read(self, value: Value) -> Tensor:
        if value.holds is None:
            return value.tensor
        name, attrs = f"{value.tensor.node.name}/read", {"dtype": value.holds}
        self.nodes.append(
            Node(get_op("ReadVariableOp"), name, [value.tensor], attrs, [value.holds])
        )
        return self.nodes[-1].outputs[0]

    def inner(self, values: MutableMapping[str, Value]) -> Self:
        """A scope over the same stored nodes, which collects its own nodes."""
        scope = copy(self)
        scope.values, scope.nodes = values, []
        return scope

    def emit(self, op: str, name: str, inputs: list[Tensor], serves: int, **attrs: Any) -> Node:
        """Add a node that the stored graph only implies."""
        definition = schema_of(op)
        assert definition is not None
        types = [dtype for arg in definition.outputs for dtype in arg.dtypes(attrs)]
        attrs = {**definition.defaults, **attrs}
        self.nodes.append(Node(get_op(op), name, inputs, attrs, types, serves))
        return self.nodes[-1]

    def record(self, name: str, outputs: Iterable[tuple[str, Sequence[Value]]]) -> None:
        """Functions say `node:argument:index`; the top level says `node:index`."""
        if self.callers:
            for argument, values in outputs:
                for index, value in enumerate(values):
                    self.values[f"{name}:{argument}:{index}"] = value
        else:
            for index, value in enumerate(v for _, values in outputs for v in values):
                self.values.setdefault(f"{name}:{index}", value)  # a fed tensor stays fed
