"""Pads and splits the batches of a signature whose rows are proven independent."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from engine.backends.cuda.errors import DeviceFull
from engine.backends.cuda.region import Route, caller_splits
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir.op import Runner


def bucket(rows: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, 24..., so that a few graphs serve every batch."""
    step = 1 << max(rows.bit_length() - 2, 0)
    return rows + -rows % step


def run_in_buckets(plan: Runner, route: Route, *inputs: Array) -> Sequence[Array]:
    counts = {len(array) for array in inputs}
    rows = counts.pop() if len(counts) == 1 else 0
    if rows <= 1 or not route.live_gpus():
        return plan(*inputs)
    token = caller_splits.set(True)
    try:
        with suppress(DeviceFull):
            return _run_padded(plan, inputs, rows)
    finally:
        caller_splits.reset(token)
    middle = 1 << (rows - 1).bit_length() - 1
    parts = [
        run_in_buckets(plan, route, *(array[part] for array in inputs))
        for part in (slice(middle), slice(middle, rows))
    ]
    return [np.concatenate(pair) for pair in zip(*parts, strict=True)]


def _run_padded(plan: Runner, inputs: Sequence[Array], rows: int) -> Sequence[Array]:
    if extra := bucket(rows) - rows:
        # Copies of a real row are as valid as it is. An error must speak of the real batch.
        with suppress(InvalidInput):
            padded = [np.concatenate([array, *[array[:1]] * extra]) for array in inputs]
            return [output[:rows] for output in plan(*padded)]
    return plan(*inputs)
