"""Drops a tensor list that is only made to be stacked again."""

from engine.dtypes import VARIANT
from engine.ir import dims
from engine.ir.decline import require
from engine.ir.facts import integer, shape_of_least_rank
from engine.ir.graph import Node, Tensor
from engine.ops.core.plumbing import fits
from engine.ops.lists.shape_rules import stated
from engine.ops.lists.values import merged
from engine.rewrite.builder import Builder


def skip_list(node: Node, builder: Builder) -> Tensor | None:
    """Stacking a list that was made from a tensor gives that tensor, unless it is empty."""
    if node.op != "TensorListStack":
        return None
    source, length = node.inputs[0].node, None
    if source.op == "TensorListResize" and source.inputs[1].shape == ():
        source, length = source.inputs[0].node, integer(source.inputs[1])
    require(
        source.op == "TensorListFromTensor" and source.inputs[0].dtype == node.dtypes[0] != VARIANT
    )
    tensor, patterns = source.inputs[0], [stated(source.inputs[1]), stated(node.inputs[1])]
    count, *item = shape_of_least_rank(tensor, 1)
    require(node.attrs["num_elements"] in (-1, count if length is None else length))
    require(all(p is None or fits(tuple(item), p) for p in patterns))  # type: ignore[arg-type]
    if isinstance(count, int) and count and length in (None, count):
        return tensor
    require(not any(isinstance(size, dims.Size) for p in patterns for size in p or ()))
    return builder.call("Restack", tensor, element_shape=merged(*patterns), length=length)  # type: ignore[arg-type]
