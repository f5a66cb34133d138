"""TensorFlow's dtypes, and how each is held in NumPy and in a TensorProto."""

from typing import Any, NamedTuple

import numpy as np

from savedserve_client.errors import Unimplemented

_REFERENCE_OFFSET = 100  # a TF1 variable's dtype is its values' plus this


class DType(NamedTuple):
    number: int
    name: str
    numpy: np.dtype[Any]
    field: str


_ALL = [
    DType(number, name, np.dtype(held), field)
    for number, name, held, field in (
        (1, "float32", "<f4", "float_val"),
        (2, "float64", "<f8", "double_val"),
        (3, "int32", "<i4", "int_val"),
        (4, "uint8", "u1", "int_val"),
        (5, "int16", "<i2", "int_val"),
        (6, "int8", "i1", "int_val"),
        (7, "string", "O", "string_val"),  # NumPy's own "S" drops trailing zeros
        (8, "complex64", "<c8", "scomplex_val"),
        (9, "int64", "<i8", "int64_val"),
        (10, "bool", "?", "bool_val"),
        (11, "qint8", "i1", "int_val"),
        (12, "quint8", "u1", "int_val"),
        (13, "qint32", "<i4", "int_val"),
        (14, "bfloat16", "<f4", "half_val"),  # NumPy has none, and float32 holds it exactly
        (15, "qint16", "<i2", "int_val"),
        (16, "quint16", "<u2", "int_val"),
        (17, "uint16", "<u2", "int_val"),
        (18, "complex128", "<c16", "dcomplex_val"),
        (19, "float16", "<f2", "half_val"),
        (22, "uint32", "<u4", "uint32_val"),
        (23, "uint64", "<u8", "uint64_val"),
    )
]
_BY_NAME = {dtype.name: dtype for dtype in _ALL}
_NAMES = {dtype.number: dtype.name for dtype in _ALL} | {20: "resource", 21: "variant"}
STRING, BFLOAT16 = _BY_NAME["string"], _BY_NAME["bfloat16"]


def name_of(number: int) -> str:
    return _NAMES.get(number % _REFERENCE_OFFSET, f"number {number}")


def named(name: str) -> DType:
    if name not in _BY_NAME:
        raise Unimplemented(f"The client cannot carry tensors of dtype {name}.")
    return _BY_NAME[name]
