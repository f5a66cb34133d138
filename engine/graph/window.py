"""The geometry of a convolution or pooling node, in one form for all of them."""

from dataclasses import dataclass

from engine.graph import dims
from engine.graph.dims import Dim, Shape
from engine.graph.families import POOLS
from engine.graph.ir import Node
from engine.graph.shapes.registry import Unknown, static_shape
from engine.ops.windows import same_padding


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
        for size, window, stride, dilation in zip(
            spatial, self.sizes, self.strides, self.dilations, strict=True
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
    """Raises Unknown for a filter of unknown shape, or steps over the batch or the channels."""
    attrs = node.attrs
    channels_last = attrs["data_format"] in ("NHWC", "NDHWC")
    if not channels_last and attrs["data_format"] not in ("NCHW", "NCDHW"):
        raise Unknown
    rank = len(attrs["data_format"])
    spatial = range(1, rank - 1) if channels_last else range(2, rank)

    def along_space(values: tuple[object, ...], neutral: object) -> tuple:
        if len(values) != rank or any(
            values[i] != neutral for i in range(rank) if i not in spatial
        ):
            raise Unknown
        return tuple(values[axis] for axis in spatial)

    sizes = (
        along_space(attrs["ksize"], 1) if node.op in POOLS else static_shape(node.inputs[1])[:-2]
    )
    strides = along_space(attrs["strides"], 1)
    dilations = along_space(attrs.get("dilations", (1,) * rank), 1)
    explicit = attrs.get("explicit_paddings", ())
    pads = {"VALID": ((0, 0),) * len(spatial), "SAME": None}.get(attrs["padding"], ())
    if attrs["padding"] == "EXPLICIT":
        pads = along_space(tuple(zip(explicit[::2], explicit[1::2], strict=True)), (0, 0))
    if len(sizes) != len(spatial) or min(sizes + strides + dilations) < 1 or pads == ():
        raise Unknown
    if pads and min(map(min, pads)) < 0:
        raise Unknown
    return Window(channels_last, sizes, strides, dilations, pads)
