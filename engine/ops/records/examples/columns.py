"""One column of values for each feature that a model asks for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple

import numpy as np

from engine.dtypes import STRING, Array, DType
from engine.errors import InvalidInput
from engine.limits import check_allocation
from engine.ops.records.examples import merging


class Column(NamedTuple):
    key: bytes
    values: Array
    counts: Array  # of values in each record
    present: Array  # whether each record has the feature
    uniform: int  # the count, if every record has the same, else -1


class ListColumn(NamedTuple):
    key: bytes
    values: Array
    counts: Array  # of values in each step of each record
    steps: Array  # in each record
    present: Array


def feature_error(key: bytes, row: int, problem: str) -> InvalidInput:
    return InvalidInput(f"Feature {key.decode(errors='replace')!r} of example {row} {problem}.")


@dataclass(frozen=True)
class _Layout:
    slots: dict[bytes, int]  # a number for each distinct key
    groups: list[tuple[DType, list[int], Array]]  # each dtype's columns, and their slots


@lru_cache(256)
def _layout(keys: tuple[bytes, ...], dtypes: tuple[DType, ...]) -> _Layout:
    if len(keys) != len(dtypes):
        raise InvalidInput(f"There are {len(keys)} feature keys for {len(dtypes)} dtypes.")
    slots = {key: slot for slot, key in enumerate(dict.fromkeys(keys))}
    groups = []
    for dtype in dict.fromkeys(dtypes):
        columns = [column for column, held in enumerate(dtypes) if held == dtype]
        groups.append((dtype, columns, np.array([slots[keys[column]] for column in columns])))
    return _Layout(slots, groups)


def _by_key(
    decoder: merging.Decoder, records: list[bytes], slots: dict[bytes, int], skip: Sequence[bytes]
) -> tuple[Array, Array]:
    """Each key's serialized value in each record, b"" if it has none, and whether it has one."""
    try:
        (keys, values), splits = decoder(records)
    except merging.BadRecord as error:
        raise InvalidInput(f"Example {error.position} {error}.") from error
    found = np.fromiter(map(slots.get, keys.tolist(), repeat(-1)), np.intp, len(keys))
    if skip and not all(values.tolist()):
        found[np.isin(found, [slots[key] for key in skip]) & ~values.astype(bool)] = -1
    rows = np.arange(len(records)).repeat(splits[1:] - splits[:-1])
    # Other keys go to a spare last slot. Of a key's entries in one record, the last one wins.
    places = np.full(check_allocation((len(slots) + 1, len(records)), np.intp), -1)
    np.maximum.at(places.reshape(-1), found * len(records) + rows, np.arange(len(keys)))
    return np.concatenate([values, np.array([b""], STRING)])[places], places >= 0


def read_columns(
    records: list[bytes],
    keys: tuple[bytes, ...],
    dtypes: tuple[DType, ...],
    untyped_is_missing: Sequence[bytes] = (),
) -> list[Column]:
    """For the keys in `untyped_is_missing`, a Feature with no list at all counts as absent."""
    layout, batch = _layout(keys, dtypes), len(records)
    features, present = _by_key(merging.FEATURES, records, layout.slots, untyped_is_missing)
    columns = {}
    for dtype, members, slots in layout.groups:
        try:
            (values,), splits = merging.VALUES[dtype](features[slots].ravel().tolist())
        except merging.BadRecord as error:
            member, row = divmod(error.position, batch)
            raise feature_error(keys[members[member]], row, str(error)) from error
        values = values if dtype == STRING else values.view(dtype)
        counts = (splits[1:] - splits[:-1]).reshape(len(members), batch)
        bounds = splits[np.arange(len(members) + 1) * batch].tolist()
        most = counts.max(axis=1, initial=0).tolist()
        found = present[slots]
        for at, member in enumerate(members):
            held = values[bounds[at] : bounds[at + 1]]
            uniform = most[at] if most[at] * batch == len(held) else -1
            columns[member] = Column(keys[member], held, counts[at], found[at], uniform)
    return [columns[member] for member in range(len(keys))]


def read_list_columns(
    records: list[bytes], keys: tuple[bytes, ...], dtypes: tuple[DType, ...]
) -> list[ListColumn]:
    slots = _layout(keys, dtypes).slots
    lists, present = _by_key(merging.FEATURE_LISTS, records, slots, ())
    columns = []
    for key, dtype in zip(keys, dtypes, strict=True):
        try:
            (features,), outer = merging.STEPS(lists[slots[key]].tolist())
        except merging.BadRecord as error:
            raise feature_error(key, error.position, str(error)) from error
        try:
            (values,), inner = merging.VALUES[dtype](features.tolist())
        except merging.BadRecord as error:
            row = int(outer.searchsorted(error.position, "right")) - 1
            raise feature_error(key, row, str(error)) from error
        values = values if dtype == STRING else values.view(dtype)
        columns.append(ListColumn(key, values, np.diff(inner), np.diff(outer), present[slots[key]]))
    return columns
