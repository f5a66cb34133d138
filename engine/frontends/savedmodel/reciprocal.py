"""Divides by a literal as TensorFlow's graph optimiser does: x / c -> x * (1 / c).

The last bit differs, and a `floor` can show it. In tf.image.resize_with_pad it decides the
image's size. TensorFlow does divide by a variable, and by a size of an input. So this runs before
either has become a constant.
"""

from engine.dtypes import is_float
from engine.ir.graph import Graph, Node, Tensor
from engine.ir.op import Effect
from engine.ops.registry import get_op

_PRODUCTS = {"Div": "Mul", "Xdivy": "MulNoNan"}


def multiply_by_reciprocals(graph: Graph) -> Graph:
    """`graph` is as it was imported."""
    moved: dict[Tensor, Tensor] = {}
    derived: set[Tensor] = set()  # from literals alone
    nodes = []

    def is_literal(tensor: Tensor) -> bool:
        return tensor.is_constant or tensor in derived

    for old in graph.nodes:
        inputs = [moved.get(tensor, tensor) for tensor in old.inputs]
        literals = list(map(is_literal, old.inputs))
        node = old.copy(inputs, old.map_subgraphs(multiply_by_reciprocals))
        if literals and all(literals) and old.effect is Effect.NONE:
            derived.update(old.outputs)
        elif old.op in _PRODUCTS and literals[1] and is_float(old.dtypes[0]):
            nodes.append(_in_place_of(old, "Reciprocal", inputs[1:]))
            factors = [inputs[0], *nodes[-1].outputs]
            # MulNoNan looks for zeros in its second operand.
            node = _in_place_of(old, _PRODUCTS[old.op], factors[:: 1 if old.op == "Div" else -1])
        nodes.append(node)
        moved.update(zip(old.outputs, nodes[-1].outputs, strict=True))
    return Graph(graph.inputs, nodes, [moved.get(tensor, tensor) for tensor in graph.outputs])


def _in_place_of(old: Node, op: str, inputs: list[Tensor]) -> Node:
    return Node(get_op(op), old.name, inputs, {}, old.dtypes, old.serves, old.source)
