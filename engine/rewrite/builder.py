"""Builds and rewrites graphs, inferring shapes, folding constants and merging duplicates."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from engine.analysis.shapes import infer
from engine.dtypes import RESOURCE, STRING, DType, is_opaque
from engine.errors import EngineError
from engine.ir import dims
from engine.ir.decline import Attempt
from engine.ir.graph import Graph, Node, Tensor, make_constant
from engine.ir.op import Attrs, Effect
from engine.ir.weights import WeightStore
from engine.ops.binding import bind
from engine.ops.context import Context
from engine.ops.registry import get_op
from engine.ops.schemas import schema_of

_SMALL_CONSTANT = 64  # elements; such constants are merged by value
_MAX_GROWTH = 1 << 20  # elements by which folding may outgrow a node's inputs


@dataclass(frozen=True)
class Environment:
    """What rewrites may assume about a model."""

    context: Context
    written: Collection[Any] | None = None  # resources that calls may change; None: any
    weights: WeightStore = field(default_factory=WeightStore)


class Builder:
    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.nodes: list[Node] = []
        self.uses: Counter[Tensor] = Counter()  # an upper bound on each tensor's consumers
        self.origin: Node | None = None  # the node being rewritten lends new ones its name
        self._seen: dict[Hashable, Sequence[Tensor]] = {}

    def constant(self, value: Any, dtype: DTypeLike | None = None) -> Tensor:
        array = np.asarray(value, dtype)
        return self._made("constant", array, array.dtype)

    def _made(self, name: str, value: Any, dtype: DType) -> Tensor:
        """Each signature folds the same weights anew."""
        value = value if is_opaque(dtype) else self.environment.weights.shared(value)
        return self.intern(make_constant(name, value, dtype))

    def intern(self, constant: Tensor) -> Tensor:
        value, key = constant.value, (id(constant.value),)
        if not is_opaque(constant.dtype) and value.size <= _SMALL_CONSTANT:
            content = tuple(value.flat) if value.dtype == STRING else value.tobytes()
            return self._seen.setdefault((value.dtype, value.shape, content), [constant])[0]
        return self._seen.setdefault(key, [constant])[0]

    def call(self, op: str, *inputs: Tensor, dtype: DType | None = None, **attrs: Any) -> Tensor:
        """Add an op with one output, whose dtype is by default its first input's."""
        result = inputs[0].dtype if dtype is None else dtype
        return self.add(op, inputs, with_defaults(op, attrs), [result])[0]

    def again(self, node: Node, *inputs: Tensor, **attrs: Any) -> Tensor:
        """Add the op of `node`, which has one output, on other inputs."""
        return self.add(node.op, inputs, {**node.attrs, **attrs}, node.dtypes)[0]

    def add(
        self, op: str, inputs: Iterable[Tensor], attrs: Attrs, dtypes: Iterable[DType]
    ) -> Sequence[Tensor]:
        node = Node(get_op(op), op, inputs, attrs, dtypes)
        if origin := self.origin:
            node.name, node.serves, node.source = origin.name, origin.serves, origin.source
        self.infer(node)
        return self.emit(node)

    def infer(self, node: Node) -> None:
        """Fill in the facts of a new node."""
        if node.effect is Effect.READS and self._reads_only_frozen_state(node):
            node.effect = Effect.NONE
        infer(node)

    def _reads_only_frozen_state(self, node: Node) -> bool:
        written = self.environment.written
        handles = [tensor for tensor in node.inputs if tensor.dtype == RESOURCE]
        return (
            written is not None
            and not node.subgraphs()
            and all(handle.is_constant and handle.value not in written for handle in handles)
        )

    def emit(self, node: Node) -> Sequence[Tensor]:
        """Add `node`, unless its outputs are known already."""
        if (folded := self._fold(node)) is not None:
            return folded
        if node.effect is Effect.NONE and node.inputs and not node.definition.is_known_by_name:
            key = (node.op, node.inputs, tuple(node.attrs.items()))
            if (earlier := self._seen.setdefault(key, node.outputs)) is not node.outputs:
                return earlier
        self.nodes.append(node)
        return [self._known(tensor) for tensor in node.outputs]

    def _known(self, tensor: Tensor) -> Tensor:
        content = tensor.symbolic_value
        if content is None or any(isinstance(item, dims.Size) for item in content.flat):
            return tensor
        return self.constant(content.astype(np.int64).astype(tensor.dtype))

    def _fold(self, node: Node) -> Sequence[Tensor] | None:
        if node.effect not in (Effect.NONE, Effect.CHECKS) or not node.definition.kernel:
            return None
        if not all(t.is_constant for t in node.inputs) or node.subgraphs() or _grows(node):
            return None
        run = bind(node, self.environment.context)
        try:
            with np.errstate(all="ignore"):
                values = run(*(tensor.value for tensor in node.inputs))
        except EngineError:
            return None  # it may sit in a branch that never runs; if it runs, it fails then
        pairs = zip(values, node.dtypes, strict=True)
        return [self._made(node.name, value, dtype) for value, dtype in pairs]


def with_defaults(op: str, attrs: Attrs) -> Attrs:
    schema = schema_of(get_op(op).schema)
    return {**schema.defaults, **attrs} if schema else attrs


def _grows(node: Node) -> bool:
    def elements(tensors: Iterable[Tensor]) -> int:
        counts = (dims.product(t.shape) for t in tensors if t.shape is not None)
        return sum(count for count in counts if isinstance(count, int))

    return elements(node.outputs) > elements(node.inputs) + _MAX_GROWTH


# Gets a node whose inputs are rewritten already. Returns other outputs for it, or None.
Rule = Callable[[Node, Builder], Sequence[Tensor] | Tensor | None]


def replay(
    graph: Graph, inputs: Sequence[Tensor], builder: Builder, rule: Rule, refresh: bool = True
) -> list[Tensor]:
    """Add `graph`'s nodes to `builder`, applied to `inputs`, and return its outputs.

    Without `refresh`, a node whose inputs did not change is kept with the facts that it has.
    """
    moved = dict(zip(graph.inputs, inputs, strict=True))
    uses, caller = graph.uses(), builder.origin

    def current(tensor: Tensor) -> Tensor:
        if tensor not in moved:
            moved[tensor] = builder.intern(tensor)
        return moved[tensor]

    for old in graph.nodes:
        node, arguments = old, tuple(map(current, old.inputs))
        if refresh or arguments != old.inputs:
            node = old.copy(arguments)
            node.serves = (caller or old).serves
            builder.infer(node)
        builder.origin = node
        result = rule(node, builder)
        if result is None:
            result = builder.emit(node)
        for before, after in zip(
            old.outputs, [result] if isinstance(result, Tensor) else result, strict=True
        ):
            moved[before] = after
            builder.uses[after] += uses[before] - (after in arguments)
    builder.origin = caller
    return [current(tensor) for tensor in graph.outputs]


def rewrite(graph: Graph, rules: Sequence[Rule], environment: Environment) -> Graph:
    """Offer every node to `rules`, those of subgraphs too. A rule may decline."""

    def rule(node: Node, builder: Builder) -> Sequence[Tensor] | Tensor | None:
        for candidate in rules:
            with Attempt():
                if (result := candidate(node, builder)) is not None:
                    return result
        return None

    def descend(node: Node, builder: Builder) -> Sequence[Tensor] | Tensor | None:
        if not node.subgraphs():
            return rule(node, builder)
        attrs = node.map_subgraphs(lambda subgraph: rewrite(subgraph, rules, environment))
        changed = node.copy(node.inputs, attrs)
        builder.infer(changed)
        result = rule(changed, builder)
        return builder.emit(changed) if result is None else result

    builder = Builder(environment)
    outputs = replay(graph, graph.inputs, builder, descend, refresh=False)
    return Graph(graph.inputs, builder.nodes, outputs).pruned()
