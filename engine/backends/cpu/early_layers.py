"""Finds the layers of a convolutional network that are faster a row at a time.

Early feature maps are large, and a batch of them falls out of the cache. Late ones are small
beside their weights, which a batch fetches only once.
"""

import math
from collections.abc import Iterator

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import Rows
from engine.backends.cpu.lowering import FLOAT32
from engine.ir import dims
from engine.ir.decline import Decline
from engine.ir.facts import known, shape
from engine.ir.graph import Graph, Node, Tensor
from engine.ops.core.window_geometry import window_of

_LARGE_MAP_BYTES = 1 << 20
_FEW_PIXELS = 128  # with fewer uses of each weight, fetching it is much of a layer's time
_MAX_WEIGHT_BYTES = 8 << 20  # these are copied several times during the load


def early_layers(region: Graph) -> Graph | None:
    """From the first convolution to a small tensor that is all that the rest needs of them."""
    first = next((node for node in region.nodes if node.op == "Convolution"), None)
    if first is None or first.dtypes[0] != FLOAT32 or not _row_bytes(first.inputs[0]):
        return None
    endings = [
        graph
        for graph in _endings(region, first)
        if graph.outputs[0].dtype == FLOAT32 and _row_bytes(graph.outputs[0])
    ]
    if not endings:
        return None
    least = min(_row_bytes(graph.outputs[0]) for graph in endings)
    layers = [graph for graph in endings if _row_bytes(graph.outputs[0]) <= 2 * least][-1]
    largest = max(_row_bytes(tensor) for node in layers.nodes for tensor in node.outputs)
    return layers if largest >= _LARGE_MAP_BYTES and _keeps_rows_apart(layers) else None


def _endings(region: Graph, first: Node) -> Iterator[Graph]:
    image, uses, weight_bytes = first.inputs[0], region.uses(), 0
    nodes, live = list[Node](), set[Tensor]()
    for node in region.nodes:
        if node is not first and live.isdisjoint(node.inputs):
            continue
        # Ending elsewhere would part a convolution from its bias or its activation.
        if node.op == "Convolution" and len(live) == 1:
            yield Graph([image], nodes[:], [*live])
        weight_bytes += sum(t.value.nbytes for t in node.inputs if t.is_constant)
        is_closed = all(t.is_constant or t is image or t in live for t in node.inputs)
        if not is_closed or weight_bytes > _MAX_WEIGHT_BYTES or _has_few_pixels(node):
            return
        nodes.append(node)
        uses.subtract(node.inputs)
        live = {tensor for tensor in (*live, *node.outputs) if uses[tensor]}
    if len(live) == 1:
        yield Graph([image], nodes, [*live])


def _has_few_pixels(node: Node) -> bool:
    """One pixel is left out: squeeze-and-excitation has that in every block, on few weights."""
    if node.op != "Convolution":
        return False
    try:
        pixels = math.prod(map(known, window_of(node).split(shape(node.outputs[0]))[1]))
    except Decline:
        return True
    return 1 < pixels < _FEW_PIXELS


def _row_bytes(tensor: Tensor) -> int:
    """0 unless it is a batch of any number of rows, whose size is known."""
    batch, *sizes = tensor.shape or (0,)
    if isinstance(batch, int) or not all(isinstance(size, int) for size in sizes):
        return 0
    return math.prod(map(known, sizes)) * tensor.dtype.itemsize


def _keeps_rows_apart(layers: Graph) -> bool:
    batch, rows = shape(layers.inputs[0])[0], shape(layers.outputs[0])[0]
    if not isinstance(batch, dims.Size) or rows != batch:
        return False
    analysis = RowAnalysis(batch)
    return analysis.follow(layers, [Rows(0)]) == [Rows(0)] and not analysis.objection
