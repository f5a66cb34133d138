"""Lowers to our own kernels what they can run. A rule may decline."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, cast

from engine.backends.cpu.composites import by_heads
from engine.backends.cpu.lowering import FLOAT32, Operand
from engine.backends.cpu.native import packing
from engine.backends.cpu.native.recurrent import recurrent
from engine.backends.cpu.native.windows import (
    is_pointwise,
    pointwise_settings,
    suits_winograd,
    window_settings,
)
from engine.backends.cpu.native.writer import Writer
from engine.backends.cpu.onnx_graph import Value
from engine.backends.cpu.rules.images import new_sizes
from engine.backends.cpu.rules.reductions import SUM_LANES, is_long
from engine.ir import dims
from engine.ir.decline import Decline, require
from engine.ir.facts import constant, integers, rank, shape
from engine.ir.graph import Node, Tensor
from engine.ops.rules.views import reduced_axes
from engine.rewrite.fuse.composites import (
    Activation,
    Attention,
    ChannelScale,
    Composite,
    EmbeddedSteps,
    GatedAttention,
    Layer,
)
from native.binding import Settings

_LARGE_MAP = 1 << 17  # floats


class _Call(NamedTuple):
    """A layer's core, as one of our ops."""

    op: str
    settings: Settings  # but for the activation
    weights: Value
    extras: tuple[Value | None, ...] = ()  # further inputs
    instructions: int | None = None  # of a layer in a lower precision


class NativeRules:
    def __init__(self, writer: Writer, takes_windows: bool) -> None:
        self._writer, self._g, self._takes_windows = writer, writer.g, takes_windows
        self._code = partial(writer.library.code, "Activation")
        self._max_rank = writer.library.code("Limit", "MaxRank")
        self._calls: dict[Tensor, _Call] = {}

    def lower(self, node: Node, composite: Composite | None) -> list[Value]:
        match composite, node.op:
            case Layer() as layer, _:
                return [self._layer(layer)]
            case Activation(kind, x), _:
                return [self._activation(kind, x, node.outputs[0])]
            case Attention() as attention, _:
                return [by_heads(self._g, attention, partial(self._attention, attention.scale))]
            case GatedAttention(attention, gate), _:
                factor = self._g.op("Expand", self._g.available(gate), self._g.ints([1] * 4))
                kernel = partial(self._attention, attention.scale, gate=factor)
                return [by_heads(self._g, attention, kernel)]
            case (EmbeddedSteps() | None) as steps, "Recurrent":
                return recurrent(self._writer, node, steps)
            case None, "Pool":
                return [self._pool(node)]
            case None, "Reduce" if node.attrs["kind"] in ("Sum", "Mean"):
                return [self._sum(node)]
            case None, "Softmax":
                return [self._softmax(node)]
            case None, "ResizeBilinear":
                return [self._resize(node)]
        raise Decline

    def _layer(self, layer: Layer) -> Value:
        g, padded, chain = self._g, self._writer.padded, self._chain(layer)
        calls = list(map(self._call, chain))
        parts = [
            {"activation": self._code(each.activation), **call.settings}
            for each, call in zip(chain, calls, strict=True)
        ]
        addend = layer.addend and g.available(layer.addend)
        inputs = [g.available(chain[0].source), calls[-1].weights, padded(layer.bias), addend]
        inputs += calls[-1].extras
        for each, call in zip(chain[:-1], calls, strict=False):
            inputs += call.weights, padded(each.bias)
        op, settings = calls[-1].op, parts[0]
        if len(chain) > 1:
            op, settings = "Bottleneck", dict(zip(("first", "middle", "last"), parts, strict=True))
        shapes: list[dims.Shape | None] = [shape(layer.result)]
        if calls[-1].instructions is not None:
            settings = {"layer": settings, "instructions": calls[-1].instructions}
            shapes.append(None)  # its working space
        result = self._writer.op(op, settings, inputs, shapes)[0]
        for view in layer.views:
            g.available(view.inputs[0])
            result = g.applied(view, result)
        return result

    def _chain(self, last: Layer) -> list[Layer]:
        """A convolution, a depthwise one and `last` run as one, if the maps between are large."""
        chain = [last]
        for op in ("Depthwise", "Convolution"):
            layer = chain[0].feeder
            if not layer or layer.addend or layer.views or layer.result not in self._calls:
                return [last]
            if self._call(layer).op != op:
                return [last]
            chain.insert(0, layer)
        count = dims.product(shape(chain[0].result)[1:])
        is_large = not isinstance(count, int) or count >= _LARGE_MAP
        is_projection = self._call(last).op == "Convolution" and is_pointwise(cast(Node, last.core))
        is_here = chain[0].source in self._g.stored
        return chain if is_large and is_projection and is_here else [last]

    def _call(self, layer: Layer) -> _Call:
        if layer.result not in self._calls:
            if isinstance(core := layer.core, ChannelScale):
                call = self._channel_scale(core)
            else:
                call = self._dense(core) if core.op == "Dot" else self._convolution(core)
            self._calls[layer.result] = call
        return self._calls[layer.result]

    def _dense(self, node: Node) -> _Call:
        (x, matrix), flips_matrix = node.inputs, node.attrs["transposes"][1]
        require(rank(x) <= self._max_rank)
        depth, columns = constant(matrix).shape[:: -1 if flips_matrix else 1]
        settings = {"depth": depth, "columns": columns}
        if node.attrs.get("narrowing"):
            return self._narrowed("NarrowDense", settings, node, flips_matrix)
        pack = packing.flipped_panels if flips_matrix else packing.panels
        return _Call("Dense", settings, self._writer.packed(matrix, pack))

    def _narrowed(self, op: str, settings: Settings, node: Node, is_flipped: bool = False) -> _Call:
        instructions, weights, extras = self._writer.narrowed(
            node.inputs[1], is_flipped, node.attrs["narrowing"]
        )
        return _Call(op, settings, weights, extras, instructions)

    def _convolution(self, node: Node) -> _Call:
        if node.attrs.get("narrowing"):  # ONNX Runtime's has no blocked layout to stay in either
            require(not node.attrs["depthwise"])
            settings = window_settings(node, self._writer.library)
            return self._narrowed("NarrowConvolution", settings, node)
        require(self._takes_windows)
        settings = window_settings(node, self._writer.library)
        packed = partial(self._writer.packed, node.inputs[1])
        if node.attrs["depthwise"]:
            return _Call("Depthwise", settings, packed(packing.depthwise_filter))
        if suits_winograd(node):
            extras = packed(packing.panels), packed(packing.channel_weights)
            return _Call("Winograd", settings, packed(packing.winograd_filter), extras)
        return _Call("Convolution", settings, packed(packing.panels))

    def _channel_scale(self, core: ChannelScale) -> _Call:
        require(self._takes_windows)
        settings = pointwise_settings(len(core.scale))
        weights = self._g.constant(packing.padded(core.scale, self._writer.library))
        return _Call("Depthwise", settings, weights)

    def _pool(self, node: Node) -> Value:
        require(self._takes_windows)
        window = {"activation": self._code("Affine"), **window_settings(node, self._writer.library)}
        kind = node.attrs["kind"]
        settings = {
            "window": window,
            "is_mean": kind == "Mean",
            "reaches_minus_infinity": kind == "Maximum",
        }
        return self._writer.op("Pool", settings, node.inputs, [shape(node.outputs[0])])[0]

    def _activation(self, kind: str, x: Tensor, result: Tensor) -> Value:
        """ONNX Runtime's own are as fast for the others."""
        require(kind not in ("Relu", "Relu6", "Relu6Sixth") and shape(x) == shape(result))
        require(
            x.dtype == FLOAT32
            and rank(x) <= self._max_rank
            and (self._takes_windows or rank(x) < 4)
        )
        inputs = [self._g.available(x)]
        return self._writer.op("Activation", {"activation": self._code(kind)}, inputs, [shape(x)])[
            0
        ]

    def _resize(self, node: Node) -> Value:
        g, attrs = self._g, node.attrs
        inputs = [g.cast(node.inputs[0], FLOAT32), g.cast(new_sizes(g, node), FLOAT32)]
        settings = {
            "aligns_corners": attrs["align_corners"],
            "has_half_pixel_centres": attrs["half_pixel_centers"],
        }
        return self._writer.op("Resize", settings, inputs, [shape(node.outputs[0])])[0]

    def _sum(self, node: Node) -> Value:
        (x, given), axes = node.inputs, reduced_axes(node)
        require(
            x.dtype == FLOAT32
            and rank(x) <= self._max_rank
            and (self._takes_windows or rank(x) < 4)
        )
        require(
            rank(given) <= 1
            and axes
            and len(integers(given)) == len(axes) == axes[-1] + 1 - axes[0]
        )
        is_pooling = axes[0] == 1 and axes[-1] == rank(x) - 2
        require(is_pooling or is_long([shape(x)[axis] for axis in axes]))
        settings = _sum_settings(axes, node.attrs["keep_dims"], node.attrs["kind"] == "Mean")
        return self._writer.op("Sum", settings, [x], [shape(node.outputs[0])])[0]

    def _softmax(self, node: Node) -> Value:
        (x,), g = node.inputs, self._g
        require(
            x.dtype == FLOAT32 and rank(x) <= self._max_rank and is_long(shape(x)[-1:], SUM_LANES)
        )
        rough, sizes = g.op("Softmax", x, axis=-1), (*shape(x)[:-1], 1)
        settings = _sum_settings([rank(x) - 1], keeps_axes=True, is_mean=False)
        (total,) = self._writer.op("Sum", settings, [rough], [sizes])
        return g.op("Div", rough, total)

    def _attention(
        self,
        scale: float,
        inputs: list[Value],
        bias: Value | None,
        heads: int,
        gate: Operand = None,
    ) -> Value:
        factor = self._g.constant(scale, FLOAT32)
        operands = [*inputs, factor, bias, gate]
        return self._writer.op("Attention", {"heads": heads}, operands, [None])[0]


def _sum_settings(axes: Sequence[int], keeps_axes: bool, is_mean: bool) -> Settings:
    return {
        "first_axis": axes[0],
        "end_axis": axes[-1] + 1,
        "keeps_axes": keeps_axes,
        "is_mean": is_mean,
    }
