"""Fused recurrent loops, on recurrent.c."""

import numpy as np

from engine.backends.cpu.lowering import FLOAT32, Operand
from engine.backends.cpu.native import packing
from engine.backends.cpu.native.writer import Writer
from engine.backends.cpu.onnx_graph import Value
from engine.backends.cpu.rules.recurrent import require_one_batch
from engine.dtypes import Array
from engine.ir.decline import require
from engine.ir.facts import constant, integers
from engine.ir.graph import Node
from engine.rewrite.fuse.composites import EmbeddedSteps


def recurrent(writer: Writer, node: Node, embedded: EmbeddedSteps | None) -> list[Value]:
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
        *(_looked_up(writer, embedded, kernel, biases[0]) if embedded else (steps, packed(kernel))),
        *((packed(inner[:, :2]), packed(inner[:, 2:])) if is_gru else (packed(inner), None)),
        g.constant(biases),
        *[*states, None][:2],
        mask,
    ]
    code = writer.library.code
    gate, candidate, squash = (code("Activation", n) for n in np.resize(attrs["activations"], 3))
    settings = {
        "cell": code("Cell", "GruResetAfter" if is_gru and attrs["reset_after"] else attrs["cell"]),
        "features": len(kernel),
        "units": units,
        "repeats_masked": attrs["masked_output"] == "previous",
        "gate": gate,
        "candidate": candidate,
        "squash": squash,
    }
    shapes = [tensor.shape for tensor in node.outputs]
    return writer.op("Recurrent", settings, inputs, [*shapes, None, None][:4])[: len(shapes)]


def _looked_up(
    writer: Writer, steps: EmbeddedSteps, kernel: Array, bias: Array
) -> tuple[Value, Value]:
    """Ids and a table, for steps that are embeddings: each one's product with the kernel is fixed.

    That saves about half of the loop's arithmetic, for a table with a column for each gate's unit.
    """
    g, embeddings = writer.g, steps.table
    require((size := len(embeddings) * bias.nbytes) <= writer.table_bytes_left)
    ids = g.available(steps.ids)
    for move in steps.moves:  # the ids are moved about as the look-up's result was
        is_transpose = move.op == "Transpose"
        ids = g.transpose(ids, [1, 0]) if is_transpose else g.reverse(ids, integers(move.inputs[1]))
    writer.table_bytes_left -= size
    with np.errstate(all="ignore"):
        table = embeddings @ kernel.reshape(len(kernel), -1)
        table += bias.reshape(-1)
    # The limit on the table's size keeps every id that is in range exact as a float.
    return g.cast(ids, FLOAT32), g.constant(table)
