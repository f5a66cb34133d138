"""Folds a Pad into the convolution or max pool that follows it."""

from engine.graph.build import Builder
from engine.graph.ir import Node, Tensor
from engine.graph.shapes.registry import constant
from engine.graph.window import window_of


def fold_padding(node: Node, builder: Builder) -> Tensor | None:
    if node.op not in ("Conv2D", "DepthwiseConv2dNative", "MaxPool"):
        return None
    padded = node.inputs[0].node
    if padded.op != "Pad" or node.attrs["padding"] != "VALID":
        return None
    source, pads, window = padded.inputs[0], constant(padded.inputs[1]), window_of(node)
    if pads.shape != (4, 2) or pads.min() < 0:
        return None
    batch, spatial, channels = window.split(tuple(pads.max(axis=1).tolist()))
    if batch or channels:
        return None
    # A pool ignores its own padding. That equals zeros only beside values that are not negative.
    if node.op == "MaxPool" and not (
        source.node.op in ("Relu", "Relu6")
        and all(pad < size for pad, size in zip(spatial, window.sizes, strict=True))  # type: ignore[operator]
    ):
        return None
    explicit = {"padding": "EXPLICIT", "explicit_paddings": tuple(pads.ravel().tolist())}
    return builder.call(node.op, source, *node.inputs[1:], **{**node.attrs, **explicit})
