"""Shapes of convolutions, pooling and the other ops on batches of images."""

from engine.graph import dims, families
from engine.graph.dims import Shape
from engine.graph.ir import Node
from engine.graph.shapes.registry import (
    Unknown,
    content,
    integers,
    shape,
    shape_of_rank,
    shape_rule,
    sizes,
    static_shape,
)
from engine.graph.window import Window, window_of


@shape_rule(*families.CONVOLUTIONS, *families.POOLS)
def windowed(node: Node) -> Shape:
    window = window_of(node)
    batch, spatial, channels = window.split(shape_of_rank(node.inputs[0], window.rank))
    if node.op == "DepthwiseConv2dNative":
        channels = dims.product(shape(node.inputs[1])[-2:])
    elif node.op in families.CONVOLUTIONS:
        channels = shape(node.inputs[1])[-1]
    return window.join(batch, window.output_sizes(spatial), channels)


@shape_rule(*families.TRANSPOSED_CONVOLUTIONS)
def transposed_convolution(node: Node) -> Shape:
    window, asked = window_of(node), sizes(node.inputs[0])
    batch, _, _ = window.split(shape_of_rank(node.inputs[2], window.rank))
    if len(asked) == window.rank - 2:
        return window.join(batch, asked, shape(node.inputs[1])[-2])
    if len(asked) != window.rank:
        raise Unknown
    return (batch, *asked[1:])


@shape_rule(*families.BATCH_NORMS)
def batch_norm(node: Node) -> Shape:
    return shape(node.inputs[0])


@shape_rule(*families.RESIZES, "ExtractGlimpse", "ExtractGlimpseV2", "ScaleAndTranslate")
def resize(node: Node) -> Shape:
    batch, _, _, channels = shape_of_rank(node.inputs[0], 4)
    height, width = sizes(node.inputs[1])
    return batch, height, width, channels


@shape_rule("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def projective_transform(node: Node) -> Shape:
    batch, _, _, channels = shape_of_rank(node.inputs[0], 4)
    height, width = sizes(node.inputs[2])
    return batch, height, width, channels


def patch_window(node: Node, extent: tuple[int, ...]) -> Window:
    attrs = node.attrs
    pads = None if attrs["padding"] == "SAME" else ((0, 0), (0, 0))
    return Window(True, extent, attrs["strides"][1:3], attrs["rates"][1:3], pads)


@shape_rule("Dilation2D")
def dilation(node: Node) -> Shape:
    batch, *spatial, channels = shape_of_rank(node.inputs[0], 4)
    window = patch_window(node, static_shape(node.inputs[1])[:2])
    return (batch, *window.output_sizes(tuple(spatial)), channels)


@shape_rule("DepthToSpace", "SpaceToDepth")
def depth_and_space(node: Node) -> Shape:
    source, block = shape_of_rank(node.inputs[0], 4), node.attrs["block_size"]
    channel_axis = {"NHWC": 3, "NCHW": 1}.get(node.attrs["data_format"])
    if channel_axis is None:
        raise Unknown
    result = [source[0]]
    for axis in (1, 2, 3):
        factor = block * block if axis == channel_axis else block
        grows = (axis == channel_axis) == (node.op == "SpaceToDepth")
        size = source[axis]
        result.append(dims.product([size, factor]) if grows else dims.floor_divide(size, factor))
    return tuple(result)


@shape_rule("SpaceToBatchND")
def space_to_batch(node: Node) -> Shape:
    (batch, *rest), blocks = shape(node.inputs[0]), integers(node.inputs[1])
    spatial = [
        dims.floor_divide(dims.total([rest[axis], *pads]), blocks[axis])
        for axis, pads in enumerate(content(node.inputs[2]))
    ]
    return (dims.product([batch, *blocks]), *spatial, *rest[len(blocks) :])


@shape_rule("BatchToSpaceND")
def batch_to_space(node: Node) -> Shape:
    (batch, *rest), blocks = shape(node.inputs[0]), integers(node.inputs[1])
    spatial = [
        dims.subtract(dims.product([rest[axis], blocks[axis]]), dims.total(crops))
        for axis, crops in enumerate(content(node.inputs[2]))
    ]
    return (dims.floor_divide(batch, dims.product(blocks)), *spatial, *rest[len(blocks) :])


@shape_rule("ExtractImagePatches")
def image_patches(node: Node) -> Shape:
    batch, height, width, channels = shape_of_rank(node.inputs[0], 4)
    window = patch_window(node, node.attrs["ksizes"][1:3])
    return (batch, *window.output_sizes((height, width)), dims.product([*window.sizes, channels]))
