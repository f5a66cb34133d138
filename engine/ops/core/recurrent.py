"""A whole LSTM, GRU or simple recurrent loop as one op of our own."""

from collections.abc import Callable

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import Rows, State
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import require
from engine.ir.dims import Dim, Shape
from engine.ir.facts import shape
from engine.ir.graph import Node
from engine.limits import check_allocation, check_deadline
from engine.ops.registry import op

# Under ONNX's names. A rewrite folds the slope and offset of a hard sigmoid into the weights.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "Affine": lambda x: x,
    "HardSigmoid": lambda x: np.clip(x, 0, 1),
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Tanh": np.tanh,
}


def batch_axes(node: Node) -> dict[int, int]:
    """The position of each input that has a batch axis, and that axis."""
    end_of_states = 3 + len(node.outputs)
    axes = {0: 1} | dict.fromkeys(range(4, end_of_states), 0)
    return axes | ({end_of_states: 1} if node.attrs["masked_output"] else {})


def batch_sizes(node: Node) -> set[Dim]:
    return {shape(node.inputs[position])[axis] for position, axis in batch_axes(node).items()}


def _recurrent_shape(node: Node) -> list[Shape | None]:
    """Batch sizes that differ are broadcast, but only as far as there are steps."""
    sizes, units = batch_sizes(node), shape(node.inputs[2])[0]
    steps, axes = shape(node.inputs[0])[0], batch_axes(node)
    given = [shape(node.inputs[position])[axis] for position, axis in axes.items()]
    batches = [
        given[0] if len(sizes) == 1 else dims.derived("last batch", steps, first, *given)
        for first in given[: len(node.outputs)]
    ]
    return [(steps, batches[0], units), *((batch, units) for batch in batches[1:])]


def _recurrent_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    require(isinstance(states[0], Rows) and len(batch_sizes(node)) == 1)
    outer = states[0].outer
    require(all(states[i] == Rows(axis, outer) for i, axis in batch_axes(node).items()))
    return [Rows(1, outer)] + [Rows(0, outer)] * (len(node.outputs) - 1)


@op("Recurrent", schema="", shape=_recurrent_shape, rows=[_recurrent_rows])
def recurrent(
    steps: Array,
    kernel: Array,
    recurrent_kernel: Array,
    biases: Array,
    *rest: Array,
    cell: str,
    activations: tuple[str, ...],
    reset_after: bool,
    masked_output: str | None,
) -> list[Array]:
    """Gives each step's output, then the last states.

    `steps` is `[time, batch, features]`. `biases` has a row for each kernel. The gates are in
    ONNX's order: input, output, forget, candidate for "LSTM"; update, reset, candidate for "GRU".
    `rest` is the initial states, then a `[time, batch]` mask if `masked_output` is set. A masked
    step keeps the states, and outputs "zero" or the "previous" output.
    """
    states, mask = (rest[:-1], rest[-1]) if masked_output else (rest, None)
    if mask is not None and len(mask) < len(steps):
        raise InvalidInput(f"The mask has {len(mask)} steps, but the input has {len(steps)}.")
    gate, *others = (ACTIVATIONS[name] for name in activations)
    units = len(recurrent_kernel)
    check_allocation((*steps.shape[:2], kernel.shape[1]), steps.dtype)

    def lstm(given: Array, h: Array, c: Array) -> tuple[Array, ...]:
        total = given + h @ recurrent_kernel + biases[1]
        admit, emit, keep = np.split(gate(total[:, :-units]), 3, 1)
        c = keep * c + admit * others[0](total[:, -units:])
        return emit * others[1](c), c

    def gru(given: Array, h: Array) -> tuple[Array, ...]:
        inner = h @ recurrent_kernel[:, :-units] + biases[1, :-units]
        update, reset = np.split(gate(given[:, :-units] + inner), 2, 1)
        inner = (h if reset_after else reset * h) @ recurrent_kernel[:, -units:]
        inner = inner + biases[1, -units:]
        candidate = others[0](given[:, -units:] + (reset * inner if reset_after else inner))
        return (update * h + (1 - update) * candidate,)

    def simple(given: Array, h: Array) -> tuple[Array, ...]:
        return (gate(given + h @ recurrent_kernel + biases[1]),)

    cells: dict[str, Callable[..., tuple[Array, ...]]] = {"LSTM": lstm, "GRU": gru, "RNN": simple}
    outputs: list[Array] = []
    for time, given in enumerate(steps @ kernel + biases[0]):
        check_deadline()
        new = cells[cell](given, *states)
        if mask is None:
            outputs.append(new[0])
            states = new
        else:
            live = mask[time, :, None]
            skipped = outputs[-1] if outputs and masked_output == "previous" else 0
            outputs.append(np.where(live, new[0], skipped))
            states = tuple(np.where(live, *pair) for pair in zip(new, states, strict=True))
    return [np.stack(outputs) if outputs else np.empty((*steps.shape[:2], units)), *states]
