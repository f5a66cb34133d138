"""Lowers a whole region: each node by our own kernels, else as a composite, else by its rule."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from engine.backends.cpu.composites import lower_composite
from engine.backends.cpu.early_layers import early_layers
from engine.backends.cpu.layouts import global_pool, per_colour
from engine.backends.cpu.lowering import Lowering
from engine.backends.cpu.native.rules import NativeRules
from engine.backends.cpu.native.windows import takes_all_windows
from engine.backends.cpu.native.writer import Writer
from engine.backends.cpu.onnx_graph import STOP, OnnxGraph, needed_nodes
from engine.backends.cpu.size_check import Allocation, SizeCheck
from engine.ir.decline import Attempt
from engine.ir.facts import shape
from engine.ir.graph import Graph, Node
from engine.rewrite.fuse.composites import Composite
from engine.rewrite.fuse.search import find_composites
from native.binding import Library


def lower_region(
    region: Graph, library: Library | None, threads: int, may_take_long: bool
) -> tuple[OnnxGraph, SizeCheck]:
    """If it has guards, one more output is positive when the call is to be refused."""
    native_windows = library is not None and takes_all_windows(region.nodes, library)
    g, has_stop = Lowering(), may_take_long and library is not None
    target = _Target(library, threads, native_windows, has_stop)
    graph = replace(target.lower(g, region, early_layers(region)), has_stop=has_stop)
    return graph, SizeCheck(region, g.requirements, [*_allocations(g, graph), *g.working])


def _allocations(g: Lowering, graph: OnnxGraph) -> Iterator[Allocation]:
    """A tensor inside a fusion is never made."""
    nodes = needed_nodes(graph.nodes, graph.outputs)
    first = {value: step for step, node in enumerate(nodes) for value in node.outputs}
    last = {value: step for step, node in enumerate(nodes) for value in node.inputs}
    last.update(dict.fromkeys(graph.outputs, len(nodes)))
    for value, tensor in {value: tensor for tensor, value in g.stored.items()}.items():
        if value in first and value in last:
            yield Allocation(shape(tensor), tensor.dtype, range(first[value], last[value] + 1))


@dataclass(frozen=True)
class _Target:
    library: Library | None
    threads: int
    native_windows: bool
    has_stop: bool

    def lower(self, g: Lowering, region: Graph, by_rows: Graph | None = None) -> OnnxGraph:
        native = None
        if self.library:
            writer = Writer(g, self.library, self.threads, STOP if self.has_stop else None)
            native = NativeRules(writer, self.native_windows)
        inputs = [(g.raw(tensor), tensor.shape) for tensor in region.inputs]
        inner = set(by_rows.nodes if by_rows else ())
        composites = find_composites(region)
        for node in region.nodes:
            if node not in inner:
                self._lower_node(g, native, node, composites.get(node, []))
            elif by_rows and node is by_rows.nodes[0]:
                self._lower_row_by_row(g, by_rows)
        results = [g.stored[tensor] for tensor in region.outputs]
        if g.refusals:
            results.append(g.op("Max", *g.refusals))
        # Each output must be a node's, and be listed once.
        unlisted, outputs = {value for node in g.nodes for value in node.outputs}, []
        for value in results:
            outputs.append(value if value in unlisted else g.op("Identity", value))
            unlisted.discard(value)
        return OnnxGraph(inputs, g.nodes, outputs)

    def _lower_row_by_row(self, g: Lowering, layers: Graph) -> None:
        (image,), (result,), inner = layers.inputs, layers.outputs, Lowering()
        body = self.lower(inner, layers)
        body = replace(body, inputs=[(body.inputs[0][0], (1, *shape(image)[1:]))])
        rows, dtypes = g.along("Unsqueeze", image, [1]), [value.dtype for value in body.outputs]
        results, *refusals = g.ops("Scan", [rows], dtypes, body=body, num_scan_inputs=1)
        g.stored[result] = g.along("Squeeze", results, [1])
        g.refusals += [g.op("ReduceMax", each, keepdims=0) for each in refusals]
        g.requirements += inner.requirements

    def _lower_node(
        self, g: Lowering, native: NativeRules | None, node: Node, composites: list[Composite]
    ) -> None:
        if native:
            for composite in (*composites, None):
                with Attempt():
                    return g.provide(node, native.lower(node, composite))
        for composite in composites:
            with Attempt():
                return g.provide(node, [lower_composite(g, composite, not self.native_windows)])
        for form in (per_colour,) if self.native_windows else (per_colour, global_pool):
            with Attempt():
                return g.provide(node, [form(g, node)])
        return g.lower(node)
