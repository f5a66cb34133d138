"""Shapes of element-wise ops, reductions and products."""

from engine.graph import dims, families
from engine.graph.dims import Dim, Shape
from engine.graph.ir import Node
from engine.graph.shapes.registry import (
    Unknown,
    axis_index,
    integer,
    integers,
    rank,
    replaced,
    shape,
    shape_of_rank,
    shape_rule,
    sizes,
)
from engine.ops.matmul import parse_equation

# Like `families.UNARY`, with settings in the other inputs or too rare for a back end to lower.
MAPS = (
    "BesselJ0", "BesselJ1", "BesselK0", "BesselK0e", "BesselK1", "BesselK1e", "BesselY0",
    "BesselY1", "Dawsn", "DecodeCompressed", "DecodeJSONExample", "Expint", "FresnelCos",
    "FresnelSin", "RegexFullMatch", "RegexReplace", "Spence",
)  # fmt: skip
QUANTISERS = tuple(f"QuantizeAndDequantize{version}" for version in ("", "V2", "V3", "V4"))
COLOUR_ADJUSTMENTS = ("AdjustContrastv2", "AdjustHue", "AdjustSaturation")


@shape_rule(*families.UNARY, *families.LAST_AXIS, *families.SCANS, "BiasAdd", "BiasAddV1")
@shape_rule(*MAPS, *QUANTISERS, *COLOUR_ADJUSTMENTS, "DrawBoundingBoxes", "DrawBoundingBoxesV2")
def unchanged(node: Node) -> Shape:
    return shape(node.inputs[0])


@shape_rule(*families.BROADCASTING, "Betainc", "Substr")
def broadcast(node: Node) -> Shape:
    shapes = list(map(shape, node.inputs))
    # Without the error, shapes that do not fit give a scalar.
    tolerant = not node.attrs.get("incompatible_shape_error", True)
    if tolerant and shapes[0] != shapes[1] and () not in shapes:
        raise Unknown
    return dims.broadcast(*shapes)


@shape_rule("Select")
def select(node: Node) -> Shape:
    return tuple(map(dims.same, shape(node.inputs[1]), shape(node.inputs[2])))


def reduced_axes(node: Node) -> list[int]:
    return sorted({axis_index(axis, rank(node.inputs[0])) for axis in integers(node.inputs[1])})


@shape_rule(*families.REDUCTIONS)
def reduction(node: Node) -> Shape:
    axes, source = reduced_axes(node), shape(node.inputs[0])
    if node.attrs["keep_dims"]:
        return tuple(1 if axis in axes else size for axis, size in enumerate(source))
    return tuple(size for axis, size in enumerate(source) if axis not in axes)


@shape_rule("ArgMax", "ArgMin")
def arg_extreme(node: Node) -> Shape:
    return replaced(shape(node.inputs[0]), integer(node.inputs[1]))


@shape_rule("TopKV2")
def top_k(node: Node) -> list[Shape | None]:
    return [replaced(shape(node.inputs[0]), -1, *sizes(node.inputs[1]))] * 2


def transposes(node: Node) -> tuple[bool, bool]:
    """Whether a matrix product transposes its left and its right operand."""
    names = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    return node.attrs[names[0]], node.attrs[names[1]]


@shape_rule("MatMul", *families.BATCH_MATMULS)
def matmul(node: Node) -> Shape:
    left, right = (shape_of_rank(t, 2) if node.op == "MatMul" else shape(t) for t in node.inputs)
    flip_left, flip_right = transposes(node)
    batch = dims.broadcast(left[:-2], right[:-2])
    return (*batch, left[-1 if flip_left else -2], right[-2 if flip_right else -1])


def einsum_labels(node: Node) -> tuple[list[str], str]:
    return parse_equation(node.attrs["equation"], list(map(rank, node.inputs)))


@shape_rule("Einsum")
def einsum(node: Node) -> Shape:
    inputs, output = einsum_labels(node)
    found: dict[str, list[Dim]] = {}
    for labels, tensor in zip(inputs, node.inputs, strict=True):
        for label, size in zip(labels, shape(tensor), strict=True):
            found.setdefault(label, []).append(size)

    def size_of(label: str) -> Dim:
        if label in node.attrs["equation"]:
            return dims.same(*found[label])
        return dims.broadcast(*((size,) for size in found[label]))[0]  # part of an ellipsis

    return tuple(map(size_of, output))
