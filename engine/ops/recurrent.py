"""A whole LSTM, GRU or simple recurrent loop as one op of our own."""

from collections.abc import Callable

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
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


@op("_Recurrent")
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
