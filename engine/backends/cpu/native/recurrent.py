"""Fused recurrent loops, on recurrent.c."""

import numpy as np

from engine.backends.cpu.lowering import FLOAT32, Lowering, Operand
from engine.backends.cpu.native import packing
from engine.backends.cpu.native.library import Activation
from engine.backends.cpu.native.writer import Writer
from engine.backends.cpu.onnx_graph import Value
from engine.backends.cpu.rules.recurrent import require_one_batch
from engine.dtypes import Array
from engine.graph.ir import Node, Tensor
from engine.graph.shapes.arrays import gather_axes
from engine.graph.shapes.registry import GIVING_UP, constant, integers, rank, require

_CELLS = {("LSTM", False): 0, ("GRU", False): 1, ("GRU", True): 2, ("RNN", False): 3}


def recurrent(writer: Writer, node: Node) -> list[Value]:
    g, attrs = writer.g, node.attrs
    steps, *weights = node.inputs[:4]
    require(steps.dtype == FLOAT32 and all(constant(matrix).size for matrix in weights))
    require_one_batch(g, node)
    states: list[Operand] = list(node.inputs[4:])
    mask = g.cast(node.inputs[-1], FLOAT32) if attrs["masked_output"] and states.pop() else None
    units, is_gru = len(constant(weights[1])), attrs["cell"] == "GRU"
    kernel, inner, biases = (
        packing.padded(matrix.reshape(len(matrix), -1, units), writer.library)
        for matrix in map(constant, weights)
    )

    def packed(gates: Array) -> Value:
        return g.constant(packing.panels(gates.reshape(len(gates), -1), writer.library))

    inputs: list[Operand] = [
        *(_looked_up(writer, steps, kernel, biases[0]) or (steps, packed(kernel))),
        *((packed(inner[:, :2]), packed(inner[:, 2:])) if is_gru else (packed(inner), None)),
        g.constant(biases),
        *[*states, None][:2],
        mask,
    ]
    cell = _CELLS[attrs["cell"], is_gru and attrs["reset_after"]]
    activations = [Activation[name] for name in np.resize(attrs["activations"], 3)]
    settings = [cell, len(kernel), units, attrs["masked_output"] == "previous", *activations]
    shapes = [tensor.shape for tensor in node.outputs]
    return writer.op("Recurrent", settings, inputs, [*shapes, None, None][:4])[: len(shapes)]


def _looked_up(
    writer: Writer, steps: Tensor, kernel: Array, bias: Array
) -> tuple[Value, Value] | None:
    """Ids and a table, for steps that are embeddings: each one's product with the kernel is fixed.

    That saves about half of the loop's arithmetic, for a table with a column for each gate's unit.
    """
    try:
        ids, embeddings = _ids_and_embeddings(writer.g, steps)
    except GIVING_UP:
        return None
    if (size := len(embeddings) * bias.nbytes) > writer.table_bytes_left:
        return None
    writer.table_bytes_left -= size
    with np.errstate(all="ignore"):
        table = embeddings @ kernel.reshape(len(kernel), -1)
        table += bias.reshape(-1)
    # The limit on the table's size keeps every id that is in range exact as a float.
    return writer.g.cast(ids, FLOAT32), writer.g.constant(table)


def _ids_and_embeddings(g: Lowering, steps: Tensor) -> tuple[Value, Array]:
    """The ids are moved about as the look-up's result was."""
    node = steps.node
    if node.op == "Transpose":
        require(integers(node.inputs[1]) == [1, 0, 2])
        ids, embeddings = _ids_and_embeddings(g, node.inputs[0])
        return g.transpose(ids, [1, 0]), embeddings
    if node.op == "ReverseV2":
        require((axes := integers(node.inputs[1])) in ([0], [1]))
        ids, embeddings = _ids_and_embeddings(g, node.inputs[0])
        return g.reverse(ids, axes), embeddings
    require(node.op in ("Gather", "GatherV2") and gather_axes(node) == (0, 0))
    require(rank(node.inputs[0]) == rank(node.inputs[1]) == 2 and constant(node.inputs[0]).size)
    return g.at_hand(node.inputs[1]), constant(node.inputs[0])
