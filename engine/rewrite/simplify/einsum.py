"""Turns a two-operand Einsum into transposes around one matrix product."""

from engine.ir import dims
from engine.ir.decline import Decline, in_step
from engine.ir.dims import Dim
from engine.ir.facts import shape
from engine.ir.graph import Node, Tensor
from engine.ops.core.matmul import einsum_labels
from engine.rewrite.builder import Builder
from engine.rewrite.operands import reshaped, transposed


class _Operand:
    def __init__(self, tensor: Tensor, labels: str) -> None:
        if len(set(labels)) < len(labels):
            raise Decline  # a diagonal
        self.tensor, self.labels = tensor, labels
        self.size: dict[str, Dim] = dict(in_step(labels, shape(tensor)))

    def arranged(self, groups: list[str], builder: Builder) -> Tensor:
        """With one axis for each group of labels."""
        moved = transposed(builder, self.tensor, [self.labels.index(c) for c in "".join(groups)])
        sizes = [[self.size[label] for label in group] for group in groups]
        return reshaped(builder, moved, sizes, [self.tensor])


def einsum_to_matmul(node: Node, builder: Builder) -> Tensor | None:
    if node.op != "Einsum" or len(node.inputs) != 2 or node.dtypes[0].kind != "f":
        return None
    inputs, output = einsum_labels(node)
    left, right = map(_Operand, node.inputs, inputs)
    if not set(left.labels) ^ set(right.labels) <= set(output):
        return None

    def free(one: _Operand, other: _Operand) -> str:
        return "".join(
            label for label in output if label in one.labels and label not in other.labels
        )

    # Weights go on the right; otherwise, the order that needs no transpose afterwards.
    if left.tensor.is_constant or (
        not right.tensor.is_constant and output.endswith(free(right, left) + free(left, right))
    ):
        left, right = right, left
    rows, columns = free(left, right), free(right, left)
    batch = [label for label in output if label in left.labels and label in right.labels]
    summed = "".join(label for label in left.labels if label not in output)
    unproven = [c for c in (*batch, *summed) if left.size[c] != right.size[c]]
    if len(summed) > 1 and set(unproven) & set(summed):
        return None
    # Only an ellipsis broadcasts.
    named = {label in node.attrs["equation"] for label in unproven if label in batch}
    if len(named) > 1:
        return None

    row_groups = [rows] if batch or not rows else list(rows)
    matrices = [
        left.arranged([*batch, *row_groups, summed], builder),
        right.arranged([*batch, summed, columns], builder),
    ]
    attrs = {"transposes": (False, False), "broadcasts": named != {True}, "dtype": node.dtypes[0]}
    (product,) = builder.add("Dot", matrices, attrs, node.dtypes)
    sizes = [*shape(product)[: len(batch)], *(left.size[c] for c in rows)]
    sizes += [right.size[label] for label in columns]
    if dims.product(sizes) != dims.product(shape(product)):
        return None
    result = reshaped(builder, product, [[s] for s in sizes], [product, left.tensor, right.tensor])
    order = "".join(batch) + rows + columns
    return transposed(builder, result, [order.index(label) for label in output])
