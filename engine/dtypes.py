"""TensorFlow's dtypes as NumPy's."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from engine.errors import Unimplemented

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

STRING = np.dtype(object)  # elements are bytes: NumPy's own "S" drops trailing zeros
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
# Values of these two are plain Python objects, such as a variable or a tensor list.
RESOURCE = np.dtype([("resource", object)])
VARIANT = np.dtype([("variant", object)])

_REFERENCE_OFFSET = 100
_QUANTISED: dict[int, Any] = {11: "int8", 12: "uint8", 13: "int32", 15: "int16", 16: "uint16"}
_PLAIN: dict[int, Any] = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    7: STRING,
    8: "complex64",
    9: "int64",
    10: "bool",
    14: BFLOAT16,
    17: "uint16",
    18: "complex128",
    19: "float16",
    20: RESOURCE,
    21: VARIANT,
    22: "uint32",
    23: "uint64",
}
_BY_NUMBER = {number: np.dtype(name) for number, name in (_PLAIN | _QUANTISED).items()}
_NUMBERS = {np.dtype(name): number for number, name in _PLAIN.items()}


def from_enum(number: int) -> DType:
    try:
        return _BY_NUMBER[number - _REFERENCE_OFFSET if number > _REFERENCE_OFFSET else number]
    except KeyError:
        raise Unimplemented(f"TensorFlow's dtype number {number} is not supported.") from None


def to_enum(dtype: DType) -> int:
    return _NUMBERS[dtype]


def is_quantised(number: int) -> bool:
    """Such a tensor is held as plain integers."""
    return number in _QUANTISED


def name(dtype: DType) -> str:
    if dtype.names:
        return dtype.names[0]
    return "string" if dtype == STRING else dtype.name


def is_opaque(dtype: DType) -> bool:
    return dtype.names is not None


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16
