"""The CTC loss, which models that read text often keep as a layer."""

from itertools import groupby

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.limits import check_allocation, check_deadline
from engine.ops.arguments import in_range, of_rank, of_shape
from engine.ops.core.activations import log_softmax
from engine.ops.registry import op
from engine.ops.sparse.tensor import check_ascending


@op("CTCLoss")
def ctc_loss(
    logits: Array,
    indices: Array,
    values: Array,
    lengths: Array,
    *,
    preprocess_collapse_repeated: bool,
    ctc_merge_repeated: bool,
    ignore_longer_outputs_than_inputs: bool,
) -> tuple[Array, Array]:
    """The loss of each sequence, and its gradient. The last class is the blank."""
    steps, batch, classes = of_rank(logits, 3, "inputs").shape
    if not logits.size:
        raise InvalidInput(f"inputs must not be empty, but has shape {logits.shape}.")
    in_range(of_shape(lengths, (batch,), "sequence_length"), steps + 1, "sequence_length")
    of_shape(indices, (len(of_rank(values, 1, "labels_values")), 2), "labels_indices")
    check_ascending(indices)
    splits = in_range(indices[:, 0], batch, "The labels' rows").searchsorted(range(1, batch))
    losses, gradient = np.zeros(batch), np.zeros_like(logits)
    for row, (given, length) in enumerate(zip(np.split(values, splits), lengths, strict=True)):
        labels = _labels(given, classes - 1, preprocess_collapse_repeated)
        if not len(given):
            raise InvalidInput(f"Sequence {row} has no labels.")
        if len(given) > length and not ignore_longer_outputs_than_inputs:
            raise InvalidInput(f"Sequence {row} has {length} steps for {len(given)} labels.")
        if len(given) <= length:
            scores = log_softmax(logits[:length, row].astype(np.float64))
            losses[row], gradient[:length, row] = _loss(scores, labels, ctc_merge_repeated)
    return losses, gradient


def _labels(given: Array, blank: int, collapse: bool) -> Array:
    """A blank, or a label past it, ends the sequence."""
    kept = np.array([k for k, _ in groupby(given.tolist())], np.int64) if collapse else given
    return in_range(kept[: np.count_nonzero(kept < blank)], blank, "labels")


def _loss(scores: Array, labels: Array, merge: bool) -> tuple[float, Array]:
    check_allocation((len(scores), 2 * len(labels) + 1), np.float64)
    states = np.full(2 * len(labels) + 1, scores.shape[1] - 1)  # a blank around every label
    states[1::2] = labels
    emitted = scores[:, states]
    forward = _arrivals(emitted, states, merge)
    backward = _arrivals(emitted[::-1, ::-1], states[::-1], merge)[::-1, ::-1]
    through = forward + emitted + backward
    total, gradient = np.logaddexp.reduce(through[0]), np.exp(scores)
    if total > -np.inf:
        np.subtract.at(gradient.T, states, np.exp(through - total).T)
    return -total, gradient


def _arrivals(emitted: Array, states: Array, merge: bool) -> Array:
    """The log probability of reaching each state at each step, before that step's emission."""
    is_label = np.arange(len(states)) % 2 == 1
    stay = np.where(merge | ~is_label, 0, -np.inf)
    skip = np.where(is_label[2:] & ~(merge & (states[2:] == states[:-2])), 0, -np.inf)
    arrivals = np.full(emitted.shape, -np.inf)
    arrivals[0, :2] = 0
    for step in range(1, len(emitted)):
        check_deadline()
        before, now = arrivals[step - 1] + emitted[step - 1], arrivals[step]
        now[:] = before + stay
        now[1:] = np.logaddexp(now[1:], before[:-1])
        now[2:] = np.logaddexp(now[2:], before[:-2] + skip)
    return arrivals
