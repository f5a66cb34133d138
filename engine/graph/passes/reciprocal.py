"""Divides by a literal as TensorFlow's graph optimiser does: x / c -> x * (1 / c).

The last bit differs, and a `floor` can show it. In tf.image.resize_with_pad it decides the
image's size. TensorFlow does divide by a variable, and by a size of an input. So this runs before
either has become a constant.
"""

from engine.dtypes import is_float
from engine.graph.ir import Graph, Node, Tensor
from engine.ops.registry import Effect

_PRODUCTS = {"Div": "Mul", "RealDiv": "Mul", "Xdivy": "MulNoNan"}


def multiply_by_reciprocals(graph: Graph) -> Graph:
    """`graph` is as it was imported."""
    moved: dict[Tensor, Tensor] = {}
    derived: set[Tensor] = set()  # from literals alone
    nodes = []

    def is_literal(tensor: Tensor) -> bool:
        return tensor.is_constant or tensor in derived

    for old in graph.nodes:
        op, inputs = old.op, [moved.get(tensor, tensor) for tensor in old.inputs]
        literals = list(map(is_literal, old.inputs))
        if literals and all(literals) and old.effect is Effect.NONE:
            derived.update(old.outputs)
        elif op in _PRODUCTS and literals[1] and is_float(old.dtypes[0]):
            inverse = Node("Reciprocal", old.name, inputs[1:], old.attrs, old.dtypes, old.serves)
            nodes.append(inverse)
            op, inputs = _PRODUCTS[op], [inputs[0], *inverse.outputs]
            if op == "MulNoNan":  # it looks for zeros in its second operand
                inputs.reverse()
        attrs = old.map_subgraphs(multiply_by_reciprocals) if old.subgraphs() else old.attrs
        nodes.append(Node(op, old.name, inputs, attrs, old.dtypes, old.serves))
        moved.update(zip(old.outputs, nodes[-1].outputs, strict=True))
    return Graph(graph.inputs, nodes, [moved.get(tensor, tensor) for tensor in graph.outputs])
