"""The attributes and types of a module, each decoded when it is first needed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from engine.dtypes import Array, DType
from engine.frontends.stablehlo.cursor import Cursor
from engine.frontends.stablehlo.module import MAX_RANK, TensorType, Unsupported

TOKEN = "token"
_ELEMENTS = {
    code: np.dtype(getattr(ml_dtypes, name, name))
    for code, name in {
        0: "bool", 2: "bfloat16", 3: "float16", 4: "float32", 5: "float64", 6: "float8_e4m3fn",
        7: "float8_e5m2", 9: "int64", 10: "int4", 11: "int8", 12: "int16", 13: "int32", 14: "int64",
        15: "uint4", 16: "uint8", 17: "uint16", 18: "uint32", 19: "uint64", 27: "float8_e4m3fnuz",
        28: "float8_e5m2fnuz", 29: "float8_e4m3b11fnuz", 31: "int2", 32: "uint2", 35: "float8_e4m3",
        36: "float8_e3m4", 37: "float4_e2m1fn", 38: "float6_e2m3fn", 39: "float6_e3m2fn",
        40: "float8_e8m0fnu",
    }.items()
}  # fmt: skip
_COMPLEX, _RANKED, _ENCODED, _UNRANKED = 1, 20, 21, 25
_OTHER_TYPES = {8: "function", 22: TOKEN, 23: "tuple", 24: "quantised", 30: "quantised"}
_ARRAY, _BOOLEAN, _DICTIONARY, _FLOAT, _INTEGER, _STRING, _TENSOR = 1, 2, 6, 8, 9, 14, 15
_ENUMS = {
    3: ("EQ", "NE", "GE", "GT", "LE", "LT"),
    4: ("NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"),
    7: ("FFT", "IFFT", "RFFT", "IRFFT"),
    12: ("DEFAULT", "THREE_FRY", "PHILOX"),
    13: ("", "UNIFORM", "NORMAL"),
    16: ("", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"),
}
_BUILTIN_CODES = {1: _DICTIONARY, 2: _STRING}  # MLIR's own hold the names of attributes
_DYNAMIC = -(2**63)


class Entry(NamedTuple):
    dialect: str
    data: Cursor | None  # None: it is stored as text, which none of StableHLO's are


class Attributes(Mapping[str, Any]):
    def __init__(self, tables: "Tables", indices: Mapping[str, int]) -> None:
        self._tables, self.indices = tables, indices

    def __getitem__(self, name: str) -> Any:
        return self._tables.attribute(self.indices[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.indices)

    def __len__(self) -> int:
        return len(self.indices)


class Tables:
    def __init__(
        self, strings: Sequence[str], attributes: Sequence[Entry], types: Sequence[Entry]
    ) -> None:
        self._strings, self._attributes, self._types = strings, attributes, types
        self._read_attributes: dict[int, Any] = {}
        self._read_types: dict[int, Any] = {}

    def attribute(self, index: int) -> Any:
        """None for the kinds that no answer depends on, such as layouts and precisions."""
        if index not in self._read_attributes:
            self._read_attributes[index] = self._attribute(*self._attributes[index])
        return self._read_attributes[index]

    def type(self, index: int) -> Any:
        if index not in self._read_types:
            self._read_types[index] = self._type(*self._types[index])
        return self._read_types[index]

    def _attribute(self, dialect: str, data: Cursor | None) -> Any:
        if data is None or dialect not in ("builtin", "vhlo"):
            return None
        at = data.copy()
        code = at.number() if dialect == "vhlo" else _BUILTIN_CODES.get(at.number())
        if code in _ENUMS:
            return _ENUMS[code][at.number()]
        if code == _ARRAY:
            return at.listed(lambda: self.attribute(at.number()))
        if code == _BOOLEAN:
            return bool(at.number())
        if code == _DICTIONARY:
            pairs = at.listed(lambda: (self.attribute(at.number()), at.number()))
            return Attributes(self, dict(pairs))
        if code in (_FLOAT, _INTEGER):
            dtype = self.type(at.number())
            bits = at.byte() if dtype.itemsize == 1 else at.signed()
            return np.array(bits, np.int64).astype(f"u{dtype.itemsize}").view(dtype).item()
        if code == _STRING:
            return self._strings[at.number()]
        if code == _TENSOR:
            return _array(self.type(at.number()), at.view(at.number()))
        return None

    def _type(self, dialect: str, data: Cursor | None) -> Any:
        if data is None or dialect != "vhlo":
            return dialect
        at = data.copy()
        if (code := at.number()) in _ELEMENTS:
            return _ELEMENTS[code]
        if code == _COMPLEX:
            return np.result_type(self.type(at.number()), np.complex64)
        if code not in (_RANKED, _ENCODED, _UNRANKED):
            return _OTHER_TYPES.get(code, f"type {code}")
        if code == _ENCODED:
            at.number()  # bounds on its sizes
        shape = None if code == _UNRANKED else _shape(at.listed(at.signed))
        element = self.type(at.number())
        return TensorType(element, shape) if isinstance(element, np.dtype) else element


def _shape(sizes: list[int]) -> tuple[int | None, ...]:
    if len(sizes) > MAX_RANK or any(_DYNAMIC < size < 0 for size in sizes):
        raise ValueError(f"a tensor has a negative size, or more than {MAX_RANK} axes")
    return tuple(None if size == _DYNAMIC else size for size in sizes)


def _array(tensor_type: Any, data: memoryview) -> Array:
    """One whose elements are all equal stores only one, and stays a view of it."""
    if not isinstance(tensor_type, TensorType):
        raise Unsupported(f"{tensor_type} tensors")
    dtype: DType = tensor_type.dtype
    shape: Any = tensor_type.shape
    count = math.prod(shape)
    if dtype == np.bool_:
        stored = np.frombuffer(data, np.uint8)
        is_packed = len(stored) == -(-count // 8) != count and stored.tobytes() != b"\xff"
        items = (
            np.unpackbits(stored, count=count, bitorder="little") if is_packed else stored
        ) != 0
    else:
        items = np.frombuffer(data, dtype).copy()  # aligned, and free of the module's bytes
    return np.broadcast_to(items[0], shape) if len(items) == 1 else items.reshape(shape)
