"""Shapes of the ops that decode images, and that crop and select boxes."""

from engine.graph import dims
from engine.graph.dims import Dim, Shape
from engine.graph.ir import Node
from engine.graph.shapes.registry import (
    Unknown,
    integer,
    known,
    shape_of_rank,
    shape_rule,
    sizes,
)


def _channels(node: Node) -> Dim:
    return node.attrs["channels"] or dims.unknown()


@shape_rule("DecodeAndCropJpeg", "DecodeImage", "DecodeJpeg", "DecodeJxl", "DecodePng")
def decode_still(node: Node) -> Shape:
    """As TensorFlow declares it, though DecodeJpeg gives a WebP image an axis of frames."""
    if node.attrs.get("expand_animations"):
        raise Unknown
    return (*dims.unknowns(2), _channels(node))


@shape_rule("DecodeGif")
def decode_animation(_node: Node) -> Shape:
    return (*dims.unknowns(3), 3)


@shape_rule("ExtractJpegShape")
def jpeg_shape(_node: Node) -> Shape:
    return (3,)


@shape_rule("CropAndResize")
def crop_and_resize(node: Node) -> Shape:
    images, boxes, _, size = node.inputs
    return (shape_of_rank(boxes, 2)[0], *sizes(size), shape_of_rank(images, 4)[3])


@shape_rule(
    "NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4",
    "NonMaxSuppressionV5", "NonMaxSuppressionWithOverlaps",
)  # fmt: skip
def suppression(node: Node) -> list[Shape | None]:
    padded = node.attrs.get("pad_to_max_output_size")
    kept = sizes(node.inputs[2]) if padded else dims.unknowns(1)
    return [kept, kept, ()] if node.op.endswith("V5") else [kept, ()]


@shape_rule("CombinedNonMaxSuppression")
def combined_suppression(node: Node) -> list[Shape | None]:
    batch, _, classes = shape_of_rank(node.inputs[1], 3)
    (width,) = sizes(node.inputs[3])
    if node.attrs["pad_per_class"]:
        width = min(known(width), integer(node.inputs[2]) * known(classes))
    return [(batch, width, 4), (batch, width), (batch, width), (batch,)]
