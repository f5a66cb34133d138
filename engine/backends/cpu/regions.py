"""Lowers a whole region: each node by our own kernels, else by a fusion, else by its op's rule."""

from contextlib import suppress
from dataclasses import dataclass, replace

from engine.backends.cpu.early_layers import early_layers
from engine.backends.cpu.fusions import BLOCKED_LAYOUT_FUSIONS, FUSIONS
from engine.backends.cpu.lowering import Lowering
from engine.backends.cpu.native.library import Library
from engine.backends.cpu.native.rules import NativeRules
from engine.backends.cpu.native.windows import takes_all_windows
from engine.backends.cpu.native.writer import Writer
from engine.backends.cpu.onnx_graph import OnnxGraph
from engine.graph.ir import Graph, Node
from engine.graph.shapes.registry import GIVING_UP, shape


def lower_region(region: Graph, library: Library | None, threads: int) -> OnnxGraph:
    """If it has guards, one more output is positive when the call is to be refused."""
    native_windows = library is not None and takes_all_windows(region.nodes)
    return _Target(library, threads, native_windows).lower(region, early_layers(region))


@dataclass(frozen=True)
class _Target:
    library: Library | None
    threads: int
    native_windows: bool

    def lower(self, region: Graph, by_rows: Graph | None = None) -> OnnxGraph:
        g = Lowering(region)
        native = None
        if self.library:
            native = NativeRules(Writer(g, self.library, self.threads), self.native_windows)
        inputs = [(g.raw(tensor), tensor.shape) for tensor in region.inputs]
        inner = set(by_rows.nodes if by_rows else ())
        for node in region.nodes:
            if node not in inner:
                self._lower_node(g, native, node)
            elif by_rows and node is by_rows.nodes[0]:
                self._lower_row_by_row(g, by_rows)
        results = [g.stored[tensor] for tensor in region.outputs]
        if g.refusals:
            results.append(g.op("Max", *g.refusals))
        outputs = [g.op("Identity", value) for value in results]
        return OnnxGraph(inputs, g.nodes, outputs)

    def _lower_row_by_row(self, g: Lowering, layers: Graph) -> None:
        (image,), (result,), body = layers.inputs, layers.outputs, self.lower(layers)
        body = replace(body, inputs=[(body.inputs[0][0], (1, *shape(image)[1:]))])
        rows, dtypes = g.along("Unsqueeze", image, [1]), [value.dtype for value in body.outputs]
        results, *refusals = g.ops("Scan", [rows], dtypes, body=body, num_scan_inputs=1)
        g.stored[result] = g.along("Squeeze", results, [1])
        g.refusals += [g.op("ReduceMax", each, keepdims=0) for each in refusals]

    def _lower_node(self, g: Lowering, native: NativeRules | None, node: Node) -> None:
        if node.outputs[0] in g.stored:  # taken in, as a bias is by its convolution
            return None
        if native:
            with suppress(*GIVING_UP):
                return native.lower(node)
        for fusion in FUSIONS if self.native_windows else FUSIONS + BLOCKED_LAYOUT_FUSIONS:
            with suppress(*GIVING_UP):
                return g.provide(node, [fusion(g, node)])
        return g.lower(node)
