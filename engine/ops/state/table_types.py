"""The kinds of lookup table."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import islice, repeat
from sys import getsizeof
from typing import Any, Protocol

import numpy as np

from engine import dtypes
from engine.dtypes import Array, DType
from engine.errors import FailedPrecondition, InvalidInput
from engine.limits import check_allocation
from engine.ops.text.tensors import items


class Packed(Protocol):
    """A back end's compact form of a table that no request changes."""

    @property
    def block(self) -> Array: ...

    @property
    def count(self) -> int: ...

    def find(self, keys: Array, default: Array) -> Array:
        """`default` is a scalar."""

    def export(self) -> Sequence[Array]: ...


class Table:
    """Signatures that touch written state run one at a time, so there is no lock here."""

    key_shape: tuple[int, ...] = ()

    def __init__(
        self, name: str, key_dtype: DType, value_dtype: DType, value_shape: tuple[int, ...] = ()
    ) -> None:
        self.name, self.key_dtype, self.value_dtype = name, key_dtype, value_dtype
        self.value_shape = value_shape
        self.entries: dict[Hashable, Any] = {}
        self.packed: Packed | None = None  # in place of `entries`

    @property
    def size(self) -> int:
        return self.packed.count if self.packed else len(self.entries)

    @property
    def nbytes(self) -> int:
        if self.packed:
            return self.packed.block.nbytes
        # Judged from its first entries.
        sample = [sum(map(getsizeof, entry)) for entry in islice(self.entries.items(), 1000)]
        return getsizeof(self.entries) + sum(sample) * len(self.entries) // max(len(sample), 1)

    def check_dtypes(self, keys: DType, values: DType) -> None:
        if keys != self.key_dtype or values != self.value_dtype:
            raise InvalidInput(
                f"Table {self.name!r} maps {dtypes.name(self.key_dtype)} to "
                f"{dtypes.name(self.value_dtype)}, "
                f"not {dtypes.name(keys)} to {dtypes.name(values)}."
            )

    def _keys(self, keys: Array) -> list[Hashable]:
        return items(keys)

    def _values(self, values: Array) -> Iterable[Any]:
        return values.reshape(-1, *self.value_shape).copy() if self.value_shape else items(values)

    def _shape_for(self, keys: Array) -> tuple[int, ...]:
        return keys.shape[: keys.ndim - len(self.key_shape)] + self.value_shape

    def _pairs(self, keys: Array, values: Array) -> Iterable[tuple[Hashable, Any]]:
        self.check_dtypes(keys.dtype, values.dtype)
        if values.shape != self._shape_for(keys):
            raise InvalidInput(
                f"Keys of shape {keys.shape} need values of shape {self._shape_for(keys)}, "
                f"but they have {values.shape}."
            )
        return zip(self._keys(keys), self._values(values), strict=True)

    def find(self, keys: Array, default: Array) -> Array:
        self.check_dtypes(keys.dtype, default.dtype)
        shape = check_allocation(self._shape_for(keys), self.value_dtype)
        if self.packed and not default.ndim:
            return self.packed.find(keys, default)
        if default.shape == self.value_shape:
            defaults: Iterable[Any] = repeat(default if default.ndim else default.item())
        elif default.shape == shape:
            defaults = self._defaults_by_key(default)
        else:
            raise InvalidInput(
                f"The default must have shape {self.value_shape} or {shape}, "
                f"but has {default.shape}."
            )
        entries = dict(self._pairs(*self.export())) if self.packed else self.entries
        found = map(entries.get, self._keys(keys), defaults)
        if self.value_shape:
            return np.array(list(found), self.value_dtype).reshape(shape)
        return np.fromiter(found, self.value_dtype).reshape(shape)

    def _defaults_by_key(self, defaults: Array) -> Iterable[Any]:
        return self._values(defaults)

    def _first_default(self, defaults: Array) -> Iterable[Any]:
        return repeat(next(iter(self._values(defaults)), None))

    def insert(self, keys: Array, values: Array) -> None:
        self.entries.update(self._pairs(keys, values))

    def remove(self, keys: Array) -> None:
        self.check_dtypes(keys.dtype, self.value_dtype)
        for key in self._keys(keys):
            self.entries.pop(key, None)

    def load(self, keys: Array, values: Array) -> None:
        self.entries = dict(self._pairs(keys, values))

    def export(self) -> tuple[Array, Array]:
        if self.packed:
            keys, values = self.packed.export()
            return keys, values
        keys = np.array(list(self.entries), self.key_dtype)
        values = np.array(list(self.entries.values()), self.value_dtype)
        return keys.reshape(-1, *self.key_shape), values.reshape(-1, *self.value_shape)


class StaticTable(Table):
    """Filled once, and never with nothing."""

    _defaults_by_key = Table._first_default  # as in TensorFlow

    def _check_filled(self) -> None:
        if not self.size:
            raise FailedPrecondition(f"Table {self.name!r} is not initialised.")

    def find(self, keys: Array, default: Array) -> Array:
        self._check_filled()
        return super().find(keys, default)

    def export(self) -> tuple[Array, Array]:
        self._check_filled()
        return super().export()

    def insert(self, *_: Array) -> None:
        raise InvalidInput(f"Table {self.name!r} is static, and cannot be changed.")

    remove = insert  # type: ignore[assignment]

    def load(self, keys: Array, values: Array) -> None:
        pairs = self._pairs(keys, values)
        if not keys.size:
            raise InvalidInput(f"Table {self.name!r} cannot be initialised with no keys.")
        if self.size:
            if self.size != keys.size:
                raise FailedPrecondition(f"Table {self.name!r} holds other entries already.")
            return
        entries = dict(pairs)
        if len(entries) < keys.size:
            for key, value in self._pairs(keys, values):
                if entries[key] != value:
                    raise FailedPrecondition(
                        f"Table {self.name!r} gets both {value!r} and {entries[key]!r} for {key!r}."
                    )
        self.entries = entries


class DenseTable(Table):
    """Its keys may be vectors. Checkpoints hold its buckets, with reserved keys in unused ones."""

    _defaults_by_key = Table._first_default

    def __init__(self, reserved: list[Array], *description: Any) -> None:
        super().__init__(*description)
        self.key_shape = reserved[0].shape
        if len(self.key_shape) > 1 or reserved[-1].shape != self.key_shape:
            raise InvalidInput(
                "The empty and deleted keys must be scalars or vectors of one shape."
            )
        self._reserved = {self._any_keys(key)[0] for key in reserved}
        if len(self._reserved) != len(reserved):
            raise InvalidInput("The empty key and the deleted key must differ.")

    def _any_keys(self, keys: Array) -> list[Hashable]:
        if not self.key_shape:
            return items(keys)
        if keys.shape[-1:] != self.key_shape:
            raise InvalidInput(f"Keys of shape {keys.shape} must end in {self.key_shape}.")
        return list(map(tuple, keys.reshape(-1, *self.key_shape).tolist()))

    def _keys(self, keys: Array) -> list[Hashable]:
        listed = self._any_keys(keys)
        if len(listed) != (len(keys) if keys.ndim else 1):
            raise InvalidInput(f"Table {self.name!r} takes a list of keys, not shape {keys.shape}.")
        if not self._reserved.isdisjoint(listed):
            raise InvalidInput(f"Table {self.name!r} reserves its empty key and its deleted key.")
        return listed

    def load(self, keys: Array, values: Array) -> None:
        self.check_dtypes(keys.dtype, values.dtype)
        buckets = zip(self._any_keys(keys), self._values(values), strict=True)
        self.entries = {key: value for key, value in buckets if key not in self._reserved}

    def export(self) -> tuple[Array, Array]:
        """The used buckets only."""
        keys, values = (part if part.ndim == 2 else part[:, None] for part in super().export())
        return keys, values
