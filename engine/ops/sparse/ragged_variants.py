"""Ragged tensors as variants, which is how loops pass them around.

A variant tensor here is an object array of `EncodedRagged`, so it can be indexed and stacked.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from engine import dtypes
from engine.dtypes import Array, DType
from engine.errors import InvalidInput
from engine.ops.registry import op
from engine.ops.sparse.ragged import nested_row_lengths, to_splits, uniform_splits


@dataclass(frozen=True, eq=False)
class EncodedRagged:
    nested_splits: Sequence[Array]
    values: Array

    @property
    def row_count(self) -> int:
        return len(self.nested_splits[0]) - 1 if self.nested_splits else len(self.values)


def _row(inner_splits: Sequence[Array], values: Array, start: int, stop: int) -> EncodedRagged:
    rebased = []
    for splits in inner_splits:
        rebased.append(splits[start : stop + 1] - splits[start])
        start, stop = splits[start], splits[stop]
    return EncodedRagged(rebased, values[start:stop])


@op("RaggedTensorToVariant")
def to_variant(nested_splits: list[Array], values: Array, *, batched_input: bool) -> Array:
    if not batched_input:
        return np.array(EncodedRagged(nested_splits, values), object)
    nested_row_lengths(nested_splits, values)
    if not nested_splits:
        return np.array([EncodedRagged([], values[row, ...]) for row in range(len(values))], object)
    bounds = pairwise(nested_splits[0].tolist())
    return np.array([_row(nested_splits[1:], values, *row) for row in bounds], object)


@op("RaggedTensorFromVariant")
def from_variant(
    encoded: Any, *, input_ragged_rank: int, output_ragged_rank: int, Tvalues: DType
) -> list[Array]:
    encoded = np.asarray(encoded, object)
    rank = output_ragged_rank - encoded.ndim if output_ragged_rank else 0
    if rank < 0 or input_ragged_rank not in (-1, rank):
        raise InvalidInput(
            f"Variants of shape {list(encoded.shape)} and ragged rank {input_ragged_rank} "
            f"cannot make ragged rank {output_ragged_rank}."
        )
    parts = encoded.ravel().tolist()
    for part in parts:
        if not (
            isinstance(part, EncodedRagged)
            and len(part.nested_splits) == rank
            and part.values.dtype == Tvalues
        ):
            raise InvalidInput(
                f"A variant does not hold {dtypes.name(Tvalues)} values of ragged rank {rank}."
            )
    if not encoded.ndim:
        return [*parts[0].nested_splits, parts[0].values]
    join = np.concatenate if output_ragged_rank else np.stack
    values = join([part.values for part in parts]) if parts else np.empty(0, Tvalues)
    if not output_ragged_rank:
        return [values]
    inner = [
        to_splits(
            np.concatenate([np.empty(0, int), *(np.diff(p.nested_splits[axis]) for p in parts)])
        )
        for axis in range(rank)
    ]
    return [*uniform_splits(encoded.shape), to_splits([p.row_count for p in parts]), *inner, values]
