"""Variants that hold a map from tensors to tensors, or the parts of a composite tensor."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from engine.dtypes import Array, DType
from engine.errors import InvalidInput
from engine.ops.arguments import scalar
from engine.ops.registry import op


class _Map:
    """Never changed once made."""

    def __init__(self, entries: dict[Hashable, tuple[Array, Array]]) -> None:
        self.entries = entries


class _Composite:
    def __init__(self, components: list[Any], dtypes: tuple[DType, ...]) -> None:
        self.components, self.dtypes = components, dtypes


def _entries(variant: Array) -> dict[Hashable, tuple[Array, Array]]:
    if not isinstance(held := scalar(variant, "The map"), _Map):
        raise InvalidInput("The variant does not hold a map.")
    return held.entries


def _hashable(key: Array) -> Hashable:
    return key.dtype, key.shape, *key.flat


def _present(variant: Array, key: Array) -> Hashable:
    if _hashable(key) not in _entries(variant):
        raise InvalidInput(f"The map has no key {key}.")
    return _hashable(key)


@op("EmptyTensorMap")
def empty_map() -> Array:
    return np.array(_Map({}), object)


@op("TensorMapInsert")
def insert(variant: Array, key: Array, value: Array) -> Array:
    return np.array(_Map(_entries(variant) | {_hashable(key): (key, value)}), object)


@op("TensorMapErase")
def erase(variant: Array, key: Array) -> Array:
    entries = dict(_entries(variant))
    del entries[_present(variant, key)]
    return np.array(_Map(entries), object)


@op("TensorMapLookup")
def look_up(variant: Array, key: Array) -> Array:
    return _entries(variant)[_present(variant, key)][1]


@op("TensorMapHasKey")
def has_key(variant: Array, key: Array) -> bool:
    return _hashable(key) in _entries(variant)


@op("TensorMapSize")
def size(variant: Array) -> int:
    return len(_entries(variant))


@op("TensorMapStackKeys")
def stack_keys(variant: Array) -> Array:
    """In the order of insertion; TensorFlow's is arbitrary."""
    return np.stack([key for key, _ in _entries(variant).values()])


@op("CompositeTensorVariantFromComponents")
def pack_composite(components: list[Any], *, Tcomponents: tuple[DType, ...]) -> Array:
    return np.array(_Composite(components, Tcomponents), object)


@op("CompositeTensorVariantToComponents")
def unpack_composite(variant: Array, *, Tcomponents: tuple[DType, ...]) -> list[Any]:
    held = scalar(variant, "The variant")
    if not isinstance(held, _Composite) or held.dtypes != Tcomponents:
        raise InvalidInput("The variant does not hold a composite tensor of the expected kind.")
    return held.components
