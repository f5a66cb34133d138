"""Replaces a cuDNN op with a `Recurrent` for each layer and direction."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from engine.errors import InvalidInput
from engine.ir.decline import Decline, require
from engine.ir.facts import constant, known, shape, shape_of_rank
from engine.ir.graph import Node, Tensor
from engine.rewrite.builder import Builder

if TYPE_CHECKING:
    from engine.ops.cudnn.parameters import Layer, Layout

# Recurrent's cell, its activations, and where cuDNN has each of its gates.
_CELLS = {
    "lstm": ("LSTM", ("Sigmoid", "Tanh", "Tanh"), [0, 3, 1, 2]),
    "gru": ("GRU", ("Sigmoid", "Tanh"), [1, 0, 2]),
    "rnn_relu": ("RNN", ("Relu",), [0]),
    "rnn_tanh": ("RNN", ("Tanh",), [0]),
}
_INT32 = np.dtype(np.int32)


def lower_cudnn(node: Node, builder: Builder) -> Sequence[Tensor] | None:
    if node.op not in ("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3"):
        return None
    dtype, is_lstm = node.dtypes[0], node.attrs["rnn_mode"] == "lstm"
    require(dtype in (np.float32, np.float64) and not node.attrs.get("num_proj"))

    def swapped(x: Tensor) -> Tensor:
        shape_of_rank(x, 3)
        is_as_is = node.attrs.get("time_major", True)
        return x if is_as_is else builder.call("Transpose", x, builder.constant([1, 0, 2], _INT32))

    steps, *given = map(swapped, node.inputs[: 2 + is_lstm])
    layout, layers = _layers(node, steps, given)
    count, sides = len(layers), layout.directions
    initial = [
        builder.add("Unpack", [x], {"num": count, "axis": 0}, [dtype] * count) for x in given
    ]
    mask = _mask(builder, steps, node.inputs[4]) if len(node.inputs) > 4 else None
    finals = []
    for first in range(0, count, sides):
        outputs = []
        for side, layer in enumerate(layers[first : first + sides]):
            states = [each[first + side] for each in initial]
            sequence, *last = _recurrent(
                builder, layout.mode, layer, steps, states, mask, bool(side)
            )
            outputs.append(sequence)
            finals.append(last)
        axis = builder.constant(2, _INT32)
        steps = builder.call("Concat", *outputs, axis, N=sides) if sides > 1 else outputs[0]
    stacked = [builder.call("Pack", *each, N=count, axis=0) for each in zip(*finals, strict=True)]
    unused = [builder.constant(np.zeros(0), each) for each in node.dtypes[3:]]
    memory = [] if is_lstm else [builder.constant(0, dtype)]
    return [*map(swapped, [steps, *stacked]), *memory, *unused]


def _layers(node: Node, steps: Tensor, states: list[Tensor]) -> tuple["Layout", list["Layer"]]:
    from engine.ops.cudnn.parameters import layout_of

    attrs, parameters = node.attrs, constant(node.inputs[3])
    count, _, units = shape(states[0])
    require(all(shape(state)[::2] == (count, units) for state in states))
    depth, odd = divmod(known(count), 1 + (attrs["direction"] == "bidirectional"))
    require(not odd and not (attrs["dropout"] and attrs["is_training"] and depth > 1))
    require(np.isfinite(parameters).all())
    settings = attrs["rnn_mode"], attrs["input_mode"], attrs["direction"]
    try:
        layout = layout_of(depth, known(units), known(shape(steps)[2]), *settings, 0)
        return layout, list(layout.unpack(parameters))
    except InvalidInput as error:
        raise Decline(str(error)) from error


def _mask(builder: Builder, steps: Tensor, lengths: Tensor) -> Tensor | None:
    """`[time, batch]`, or None if every row has every step."""
    shape_of_rank(lengths, 1)
    if lengths.node.op == "Fill" and shape(lengths) == shape(steps)[1:2]:
        filler = lengths.node.inputs[1]
        length = filler.value if filler.is_constant else filler.symbolic_value
        if length is not None and length.shape == () and length.item() == shape(steps)[0]:
            return None
    zero, one = builder.constant(0, _INT32), builder.constant(1, _INT32)
    count = builder.call(
        "Gather", builder.call("Shape", steps, dtype=_INT32), zero, zero, batch_dims=0
    )
    times = builder.call("ExpandDims", builder.call("Range", zero, count, one), one)
    return builder.call(
        "Less", times, builder.call("ExpandDims", lengths, zero), dtype=np.dtype(bool)
    )


def _recurrent(
    builder: Builder,
    mode: str,
    layer: "Layer",
    steps: Tensor,
    states: list[Tensor],
    mask: Tensor | None,
    is_backward: bool,
) -> list[Tensor]:
    def in_order(x: Tensor) -> Tensor:
        """Backwards, a short row's padding comes first, and is skipped."""
        return builder.call("Reverse", x, builder.constant([0], _INT32)) if is_backward else x

    cell, activations, order = _CELLS[mode]
    kernels = [np.concatenate(list(matrices[order])).T.copy() for matrices in layer[:2]]
    weights = map(builder.constant, [*kernels, layer.biases[:, order].reshape(2, -1)])
    inputs = [in_order(steps), *weights, *states, *([in_order(mask)] if mask else [])]
    attrs = {
        "cell": cell,
        "activations": activations,
        "reset_after": cell == "GRU",
        "masked_output": mask and "zero",
    }
    sequence, *last = builder.add("Recurrent", inputs, attrs, [steps.dtype] * (1 + len(states)))
    return [in_order(sequence), *last]
