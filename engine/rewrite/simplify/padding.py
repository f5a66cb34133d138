"""Folds a Pad into the convolution or max pool that follows it."""

from engine.ir.decline import in_step, require
from engine.ir.facts import constant
from engine.ir.graph import Node, Tensor
from engine.ops.core.window_geometry import window_of
from engine.ops.core.windows import by_axis
from engine.ops.rules.views import holds_only
from engine.rewrite.builder import Builder


def fold_padding(node: Node, builder: Builder) -> Tensor | None:
    if node.op != "Convolution" and (node.op != "Pool" or node.attrs["kind"] == "Mean"):
        return None
    padded, sliding = node.inputs[0].node, node.attrs["sliding"]
    if padded.op != "Pad" or sliding.pads != ((0, 0), (0, 0)):
        return None
    source, pads, window = padded.inputs[0], constant(padded.inputs[1]), window_of(node)
    require(pads.shape == (4, 2) and pads.min() >= 0)
    require(padded.inputs[2].shape == () and holds_only(padded.inputs[2], 0))
    batch, *spatial, channels = by_axis(list(map(tuple, pads.tolist())), sliding.layout)
    require(batch == channels == (0, 0))
    # A pool ignores its own padding. That equals zeros only beside values that are not negative.
    if node.op == "Pool":
        require(source.node.op in ("Relu", "Relu6"))
        require(all(max(pad) < size for pad, size in in_step(spatial, window.sizes)))
    moved = sliding._replace(pads=tuple(spatial))
    return builder.again(node, source, *node.inputs[1:], sliding=moved)
