"""Finds the build of the kernels that this processor can run."""

import ctypes
import logging
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from importlib.util import find_spec

log = logging.getLogger(__name__)
BUILDS = ("avx512", "avx2")  # the fastest first
DOMAIN = "savedserve"
MAX_RANK = 8
# By the names of TensorFlow's ops and of recurrent cells, in the order of activations.h.
ActivationCode = IntEnum(
    "ActivationCode",
    "Affine Relu Relu6 HardSigmoid Sigmoid Tanh Softsign Swish HardSwish Gelu GeluTanh",
    start=0,
)


@dataclass(frozen=True)
class Library:
    name: str
    path: str
    lanes: int  # floats in a vector

    @property
    def panel(self) -> int:
        """The columns of weights that are stored together, as in product.h."""
        return self.lanes * self.lanes // 4


@cache
def open_build(name: str) -> Library | None:
    spec = find_spec(f"{__package__}.{name}")
    if spec is None or spec.origin is None:
        return None
    # The library stays loaded, as it must: ONNX Runtime holds its list of ops.
    lanes = ctypes.CDLL(spec.origin).savedserve_lanes()
    return Library(name, spec.origin, lanes) if lanes else None


@cache
def best_library() -> Library | None:
    if library := next(filter(None, map(open_build, BUILDS)), None):
        log.info("The CPU back end uses its own %s kernels", library.name)
    else:
        log.info(
            "The CPU back end uses only ONNX Runtime's kernels: its own, which are faster, "
            "need x86-64 Linux with AVX2, and a C compiler when it is installed"
        )
    return library
