"""Fused recurrent loops, on ONNX's LSTM, GRU and RNN."""

import operator

from engine.backends.cpu.lowering import FLOAT32, INT32, INT64, Lowering, lowers
from engine.backends.cpu.onnx_graph import Value
from engine.ir.decline import Decline
from engine.ir.facts import constant, known, shape
from engine.ir.graph import Node, Tensor
from engine.ops.core.recurrent import batch_sizes

_TAKE_SLOPE_AND_OFFSET = ("Affine", "HardSigmoid")


@lowers("Restack")
def restack(g: Lowering, node: Node) -> Value:
    (tensor,), length = node.inputs, node.attrs["length"]
    if length is not None:
        g.require_shapes(operator.eq, shape(tensor)[:1], (length,))
    return g.raw(tensor)


@lowers("Recurrent")
def recurrent(g: Lowering, node: Node) -> list[Value]:
    steps, kernel, recurrent_kernel, biases, *states = node.inputs
    mask = states.pop() if node.attrs["masked_output"] else None
    if steps.dtype != FLOAT32:
        raise Decline
    _require_ordinary(g, steps, states)
    require_one_batch(g, node)
    packing = mask and _Packing(g, steps, mask)
    units = known(shape(recurrent_kernel)[0])
    inputs = [
        packing.packed if packing else steps,
        *(g.constant(constant(matrix).T[None]) for matrix in (kernel, recurrent_kernel)),
        g.constant(constant(biases).reshape(1, -1)),
        packing.lengths if packing else None,
        *(g.along("Unsqueeze", state, [0]) for state in states),
    ]
    names = node.attrs["activations"]
    attrs = {"hidden_size": units, "activations": list(names)}
    if count := sum(name in _TAKE_SLOPE_AND_OFFSET for name in names):
        attrs |= {"activation_alpha": [1.0] * count, "activation_beta": [0.0] * count}
    if node.attrs["cell"] == "GRU":
        attrs["linear_before_reset"] = int(node.attrs["reset_after"])
    sequence, *finals = g.ops(node.attrs["cell"], inputs, node.dtypes, **attrs)
    sequence, finals = (
        g.along("Squeeze", sequence, [1]),
        [g.along("Squeeze", s, [0]) for s in finals],
    )
    if not packing:
        return [sequence, *finals]
    return [
        packing.unpacked(sequence, units, node.attrs["masked_output"]),
        *(g.where(packing.has_steps, *pair) for pair in zip(finals, states, strict=True)),
    ]


def require_one_batch(g: Lowering, node: Node) -> None:
    """Only the reference kernel broadcasts states and masks."""
    g.require_shapes(lambda sizes: len(set(sizes)) == 1, tuple(batch_sizes(node)))


def _require_ordinary(g: Lowering, steps: Tensor, states: list[Tensor]) -> None:
    """ONNX Runtime clips each gate's argument, which loses NaN."""
    for tensor in (steps, *states):
        total = g.op("ReduceSum", tensor, keepdims=0)
        g.require_equal(g.op("Sub", total, total), g.like(0, total))


class _Packing:
    """Moves each row's unmasked steps to its front, where ONNX's `sequence_lens` expects them."""

    def __init__(self, g: Lowering, steps: Tensor, mask: Tensor) -> None:
        self._g, grid = g, g.shape_of(steps, 0, 2)
        if shape(mask) != shape(steps)[:2]:
            g.require_shapes(operator.eq, shape(mask), shape(steps)[:2])
        self._batch = g.shape_of(steps, 1, 2)
        self._live = g.cast(mask, INT64)
        self._seen = g.op("CumSum", self._live, g.ints(0))  # unmasked steps up to and with this
        cells = g.op("Size", g.raw(mask), dtype=INT64)
        places = g.reshape(g.op("Range", g.ints(0), cells, g.ints(1)), grid)
        self._rows = g.slice(places, 0, 0, 1)

        # Masked steps go, in reverse, to the end: that makes the move a permutation.
        skipped = g.op("CumSum", g.op("Sub", g.ints(1), self._live), g.ints(0))
        from_end = g.op("Sub", g.shape_of(steps, 0, 1), skipped)
        targets = g.where(mask, g.op("Sub", self._seen, g.ints(1)), from_end)
        sources = g.op("ScatterElements", places, targets, places, axis=0)
        self.packed = g.op("Gather", g.op("Flatten", steps, axis=2), sources, axis=0)

        counts = g.along("ReduceSum", self._live, [0], keepdims=0)
        self.has_steps = g.along("Unsqueeze", g.test("Greater", counts, g.ints(0)), [1])
        self.lengths = g.cast(g.op("Max", counts, g.ints(1)), INT32)

    def unpacked(self, sequence: Value, units: int, masked_output: str) -> Value:
        g = self._g
        padded = g.op("Pad", sequence, g.ints([1, 0, 0, 0, 0, 0]))  # step 0 is now zeros
        step = self._seen if masked_output == "previous" else g.op("Mul", self._seen, self._live)
        places = g.op("Add", g.op("Mul", step, self._batch), self._rows)
        return g.op("Gather", g.reshape(padded, [-1, units]), places, axis=0)
