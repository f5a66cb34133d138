"""Gives a dense layer one spelling: an input of any rank, times a matrix."""

from engine.ir.decline import require
from engine.ir.facts import known, rank, shape
from engine.ir.graph import Node, Tensor
from engine.rewrite.builder import Builder
from engine.rewrite.operands import keeps_count
from engine.rewrite.pattern import Any, Constant, Is, Match, fusion

_PRODUCT = Is("Dot", Is("Reshape", Any("x")).named("rows"), Constant("matrix")).named("product")


@fusion("flattened product", Is("Reshape", _PRODUCT | (_PRODUCT + Constant("bias")).named("sum")))
def unflatten_product(m: Match, builder: Builder) -> Tensor:
    """reshape(reshape(x, [-1, k]) @ w, [..., n])  ->  x @ w, as in tensordot and Keras 2's Dense"""
    product, sizes = m.product.node, shape(m.x)
    require(rank(m.rows) == rank(m.matrix) == 2 < len(sizes) and not product.attrs["transposes"][0])
    require(known(sizes[-1]) == shape(m.rows)[1] and keeps_count(m.rows.node))
    require(shape(m.root.outputs[0]) == (*sizes[:-1], shape(m.product)[1]) and keeps_count(m.root))
    require(builder.uses[m.product] == builder.uses[m.root.inputs[0]] == 1)
    require("bias" not in m or shape(m.bias)[:-1] in ((), (1,)))
    result = builder.again(product, m.x, m.matrix, broadcasts=True)
    return builder.call("Add", result, m.bias) if "bias" in m else result


def unstack_matrix(node: Node, builder: Builder) -> Tensor | None:
    """x @ w[None]  ->  x @ w"""
    if node.op != "Dot" or not node.inputs[1].is_constant or not node.attrs["broadcasts"]:
        return None
    x, stack = node.inputs
    require(2 < rank(stack) <= rank(x) and set(shape(stack)[:-2]) == {1})
    return builder.again(node, x, builder.constant(stack.value.reshape(stack.value.shape[-2:])))
