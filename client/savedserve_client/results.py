"""What the calls return."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


class Outputs(dict[str, Array]):
    """A prediction's arrays by name. Strings are `bytes` in object arrays."""

    version: int  # the one that answered


@dataclass(frozen=True, eq=False)
class Classification:
    labels: list[list[str]]  # for each example, of each class; empty if the model names none
    scores: NDArray[np.float32]  # [examples, classes]
    version: int


@dataclass(frozen=True, eq=False)
class Regression:
    values: NDArray[np.float32]  # one for each example
    version: int


@dataclass(frozen=True)
class VersionStatus:
    version: int
    state: str  # START, LOADING, AVAILABLE, UNLOADING or END
    error_code: str  # OK, or the name of the gRPC status with which its load failed
    error_message: str


@dataclass(frozen=True)
class TensorSpec:
    dtype: str  # TensorFlow's name, such as "float32" or "string"
    shape: tuple[int | None, ...] | None  # as declared; None where it is unknown
    has_default: bool = False  # the input may be left out


@dataclass(frozen=True)
class Signature:
    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    method_name: str


@dataclass(frozen=True)
class ModelMetadata:
    version: int
    signatures: Mapping[str, Signature]
