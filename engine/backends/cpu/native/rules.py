"""Lowers to our own kernels what they can run. A rule declines by raising Unknown."""

from dataclasses import replace

from engine.backends.cpu.fusions.attention import match_attention
from engine.backends.cpu.fusions.images import match_scaled_channels
from engine.backends.cpu.lowering import FLOAT32, Operand
from engine.backends.cpu.native import packing
from engine.backends.cpu.native.layers import Layer, as_bottleneck, extended
from engine.backends.cpu.native.library import MAX_RANK, Activation
from engine.backends.cpu.native.recurrent import recurrent
from engine.backends.cpu.native.windows import is_pointwise, suits_winograd, window_settings
from engine.backends.cpu.native.writer import Writer
from engine.backends.cpu.onnx_graph import Value
from engine.graph import families
from engine.graph.ir import Node, Tensor
from engine.graph.shapes.math import reduced_axes, transposes
from engine.graph.shapes.registry import Unknown, constant, integers, known, rank, require, shape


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
        elif node.op == "Mean":
            self._g.provide(node, [self._mean(node)])
        elif node.op in families.BATCH_MATMULS and not node.inputs[1].is_constant:
            self._g.provide(node, [match_attention(self._g, node, self._attention)])
        else:
            layer = self._layer(node)
            self._g.provide(node, [self._run(layer)])
            self._layers[node.outputs[0]] = layer

    def _run(self, layer: Layer) -> Value:
        chain, padded = [*layer.before, layer], self._writer.padded
        settings = [number for each in chain for number in (each.activation, *each.settings)]
        inputs: list[Operand] = [chain[0].source, layer.weights, padded(layer.bias), layer.addend]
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
        if node.op == "DepthwiseConv2dNative":
            op = "Depthwise"
            weights = self._writer.packed(kernel, op, lambda k, how: packing.padded(k[..., 0], how))
        elif suits_winograd(node):
            op, weights = (
                "Winograd",
                self._writer.packed(kernel, "Winograd", packing.winograd_filter),
            )
        else:
            op, weights = "Convolution", self._writer.packed(kernel, "panels", packing.panels)
        layer = Layer(op, window_settings(node), image, weights, shape(node.outputs[0]))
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

    def _mean(self, node: Node) -> Value:
        x, axes = node.inputs
        require(self._takes_windows and x.dtype == FLOAT32 and 3 <= rank(x) <= MAX_RANK)
        require(rank(axes) <= 1 and len(integers(axes)) == rank(x) - 2)
        require(sorted(reduced_axes(node)) == list(range(1, rank(x) - 1)))
        require(known(shape(x)[-1]) >= self._writer.library.lanes)
        return self._writer.op("Mean", [node.attrs["keep_dims"]], [x], [shape(node.outputs[0])])[0]

    def _attention(
        self, inputs: list[Value], bias: Value | None, heads: int, scale: float
    ) -> Value:
        factor = self._g.constant(scale, FLOAT32)
        return self._writer.op("Attention", [heads], [*inputs, factor, bias], [None])[0]
