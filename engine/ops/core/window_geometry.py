"""The geometry of a convolution or pooling node, in one form for all of them."""

from dataclasses import dataclass

from engine.ir import dims
from engine.ir.decline import in_step, require
from engine.ir.dims import Dim, Shape
from engine.ir.facts import shape, shape_of_rank, static_shape
from engine.ir.graph import Node
from engine.ops.core.windows import same_padding


@dataclass(frozen=True)
class Window:
    """Each tuple has one item for each spatial axis."""

    channels_last: bool
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[int, int], ...] | None  # None: SAME, and it depends on the input's size

    @property
    def rank(self) -> int:
        return len(self.sizes) + 2

    def split(self, shape: Shape) -> tuple[Dim, Shape, Dim]:
        """The batch size, spatial sizes and channels of an image's shape."""
        if self.channels_last:
            return shape[0], shape[1:-1], shape[-1]
        return shape[0], shape[2:], shape[1]

    def join(self, batch: Dim, spatial: Shape, channels: Dim) -> Shape:
        return (batch, *spatial, channels) if self.channels_last else (batch, channels, *spatial)

    def pads_for(self, spatial: Shape) -> tuple[tuple[int, int], ...] | None:
        """The padding of an input of these sizes, if it can be told."""
        if self.pads is not None:
            return self.pads
        pads = []
        for size, window, stride, dilation in in_step(
            spatial, self.sizes, self.strides, self.dilations
        ):
            if not isinstance(size, int) and stride > 1 and window > 1:
                return None
            pads.append(
                same_padding(size if isinstance(size, int) else 1, window, stride, dilation)
            )
        return tuple(pads)

    def output_sizes(self, spatial: Shape) -> Shape:
        result = []
        for axis, size in enumerate(spatial):
            span = (self.sizes[axis] - 1) * self.dilations[axis] + 1
            slack = -1 if self.pads is None else sum(self.pads[axis]) - span
            stride = self.strides[axis]
            result.append(dims.floor_divide(dims.add(size, slack + stride), stride))
        return tuple(result)


def window_of(node: Node) -> Window:
    """Declines for a filter of unknown shape."""
    channels_last, strides, dilations, pads = node.attrs["sliding"]
    sizes = node.attrs["window"] if node.op == "Pool" else static_shape(node.inputs[1])[:-2]
    require(len(sizes) == len(strides) and min(sizes) >= 1)
    return Window(channels_last, sizes, strides, dilations, pads)


def windowed_shape(node: Node) -> Shape:
    window = window_of(node)
    batch, spatial, channels = window.split(shape_of_rank(node.inputs[0], window.rank))
    if node.attrs.get("depthwise"):
        channels = dims.product(shape(node.inputs[1])[-2:])
    elif node.op == "Convolution":
        channels = shape(node.inputs[1])[-1]
    return window.join(batch, window.output_sizes(spatial), channels)
