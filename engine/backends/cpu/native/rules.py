"""Lowers to our own kernels what they can run. A rule declines by raising Unknown."""

from dataclasses import replace
from functools import partial

from engine.backends.cpu.fusions.attention import match_attention
from engine.backends.cpu.fusions.images import match_scaled_channels
from engine.backends.cpu.lowering import FLOAT32, Operand
from engine.backends.cpu.native import packing
from engine.backends.cpu.native.layers import Layer, activated, as_bottleneck, extended
from engine.backends.cpu.native.library import MAX_RANK, Activation
from engine.backends.cpu.native.recurrent import recurrent
from engine.backends.cpu.native.windows import is_pointwise, suits_winograd, window_settings
from engine.backends.cpu.native.writer import Writer
from engine.backends.cpu.onnx_graph import Value
from engine.backends.cpu.rules.images import new_sizes
from engine.backends.cpu.rules.reductions import SUM_LANES, is_long
from engine.graph import families
from engine.graph.ir import Node, Tensor
from engine.graph.shapes.math import reduced_axes, transposes
from engine.graph.shapes.registry import Unknown, constant, integers, rank, require, shape


class NativeRules:
    def __init__(self, writer: Writer, takes_windows: bool) -> None:
        self._writer, self._g, self._takes_windows = writer, writer.g, takes_windows
        self._layers: dict[Tensor, Layer] = {}

    def lower(self, node: Node) -> None:
        if node.op in families.RESHAPES:
            self._view(node)
        elif node.op == "_Recurrent":
            self._g.provide(node, recurrent(self._writer, node))
        elif node.op in families.POOLS:
            self._g.provide(node, [self._pool(node)])
        elif node.op in ("Sum", "Mean"):
            self._g.provide(node, [self._sum(node)])
        elif node.op == "Softmax":
            self._g.provide(node, [self._softmax(node)])
        elif node.op == "ResizeBilinear":
            self._g.provide(node, [self._resize(node)])
        elif node.op in families.BATCH_MATMULS and not node.inputs[1].is_constant:
            self._g.provide(node, [match_attention(self._g, node, self._attention)])
        else:
            try:
                layer = self._layer(node)
            except Unknown:
                return self._g.provide(node, [self._activation(node)])
            self._g.provide(node, [self._run(layer)])
            self._layers[node.outputs[0]] = layer
        return None

    def _run(self, layer: Layer) -> Value:
        chain, padded = [*layer.before, layer], self._writer.padded
        settings = [number for each in chain for number in (each.activation, *each.settings)]
        inputs: list[Operand] = [chain[0].source, layer.weights, padded(layer.bias), layer.addend]
        inputs += layer.extras
        inputs += [value for each in layer.before for value in (each.weights, padded(each.bias))]
        (result,) = self._writer.op(layer.op, settings, inputs, [layer.shape])
        for view in layer.views:
            sources, result = [result, *view.inputs[1:]], Value(FLOAT32)
            self._g.nodes.append(replace(view, inputs=sources, outputs=[result]))
        return result

    def _layer(self, node: Node) -> Layer:
        if node.op == "MatMul" or node.op in families.BATCH_MATMULS:
            return self._dense(node)
        if node.op in families.CONVOLUTIONS:
            return self._convolution(node)
        try:
            return extended(self._g, self._layers, node)
        except Unknown:
            return self._scaled_channels(node)

    def _view(self, node: Node) -> None:
        g, source = self._g, node.inputs[0]
        require(source in self._layers and len(g.consumers(source)) == 1)
        g.lower(node)
        layer, view, (result,) = self._layers[source], g.nodes[-1], node.outputs
        if view.inputs[0] is g.stored[source] and view.outputs[0] is g.stored[result]:
            self._layers[result] = replace(layer, views=(*layer.views, view))

    def _dense(self, node: Node) -> Layer:
        (x, matrix), (flips_x, flips_matrix) = node.inputs, transposes(node)
        require(x.dtype == matrix.dtype == node.dtypes[0] == FLOAT32 and not flips_x)
        require(constant(matrix).ndim == 2 and constant(matrix).size and rank(x) <= MAX_RANK)
        require(rank(x) == 2 or node.op != "BatchMatMul")  # which does not broadcast
        if flips_matrix:
            weights = self._writer.packed(
                matrix, "flipped", lambda m, how: packing.panels(m.T, how)
            )
        else:
            weights = self._writer.packed(matrix, "panels", packing.panels)
        sizes = constant(matrix).shape[:: -1 if flips_matrix else 1]
        return Layer("Dense", sizes, x, weights, shape(node.outputs[0]))

    def _convolution(self, node: Node) -> Layer:
        require(self._takes_windows)
        image, kernel = node.inputs
        packed, extras = partial(self._writer.packed, kernel), tuple[Value, ...]()
        if node.op == "DepthwiseConv2dNative":
            op = "Depthwise"
            weights = packed(op, lambda k, how: packing.padded(k[..., 0], how))
        elif suits_winograd(node):
            op, weights = "Winograd", packed("Winograd", packing.winograd_filter)
            extras = packed("panels", packing.panels), packed("channels", packing.channel_weights)
        else:
            op, weights = "Convolution", packed("panels", packing.panels)
        settings, sizes = window_settings(node), shape(node.outputs[0])
        layer = Layer(op, settings, image, weights, sizes, extras=extras)
        if op == "Convolution" and is_pointwise(node):
            return as_bottleneck(self._g, self._layers, node, layer)
        return layer

    def _scaled_channels(self, node: Node) -> Layer:
        require(self._takes_windows)
        image, scale, offset = match_scaled_channels(node)
        self._g.at_hand(image)
        settings = [len(scale), len(scale), *[1, 1, 1, 0, 0] * 2]
        weights = self._g.constant(packing.padded(scale, self._writer.library))
        return Layer("Depthwise", settings, image, weights, shape(image), offset)

    def _pool(self, node: Node) -> Value:
        require(self._takes_windows)
        settings = [Activation.Affine, *window_settings(node), node.op == "AvgPool"]
        return self._writer.op("Pool", settings, node.inputs, [shape(node.outputs[0])])[0]

    def _activation(self, node: Node) -> Value:
        require(node.dtypes == (FLOAT32,) and rank(node.outputs[0]) <= MAX_RANK)
        require(self._takes_windows or rank(node.outputs[0]) < 4)
        x, activation, _ = activated(self._g, node)
        require(activation > Activation.HardSigmoid and shape(x) == shape(node.outputs[0]))
        return self._writer.op("Activation", [activation], [self._g.at_hand(x)], [shape(x)])[0]

    def _resize(self, node: Node) -> Value:
        g, attrs = self._g, node.attrs
        inputs = [g.cast(node.inputs[0], FLOAT32), g.cast(new_sizes(g, node), FLOAT32)]
        settings = [attrs["align_corners"], attrs["half_pixel_centers"]]
        return self._writer.op("Resize", settings, inputs, [shape(node.outputs[0])])[0]

    def _sum(self, node: Node) -> Value:
        (x, given), axes = node.inputs, reduced_axes(node)
        require(x.dtype == FLOAT32 and rank(x) <= MAX_RANK and (self._takes_windows or rank(x) < 4))
        require(rank(given) <= 1 and len(integers(given)) == len(axes) == axes[-1] + 1 - axes[0])
        is_pooling = axes[0] == 1 and axes[-1] == rank(x) - 2
        require(is_pooling or is_long([shape(x)[axis] for axis in axes]))
        settings = [axes[0], axes[-1] + 1, node.attrs["keep_dims"], node.op == "Mean"]
        return self._writer.op("Sum", settings, [x], [shape(node.outputs[0])])[0]

    def _softmax(self, node: Node) -> Value:
        (x,), g = node.inputs, self._g
        require(x.dtype == FLOAT32 and rank(x) <= MAX_RANK and is_long(shape(x)[-1:], SUM_LANES))
        rough, sizes = g.op("Softmax", x, axis=-1), (*shape(x)[:-1], 1)
        (total,) = self._writer.op("Sum", [rank(x) - 1, rank(x), True, False], [rough], [sizes])
        return g.op("Div", rough, total)

    def _attention(
        self, inputs: list[Value], bias: Value | None, heads: int, scale: float
    ) -> Value:
        factor = self._g.constant(scale, FLOAT32)
        return self._writer.op("Attention", [heads], [*inputs, factor, bias], [None])[0]
