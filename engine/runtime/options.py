"""How to load a model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.runtime.signature import Signature, Tensors

# The name of a signature, and how to make its inputs: JSON has no dtypes of its own.
Recorded = tuple[str, Callable[[Signature], Tensors]]


@dataclass(frozen=True, kw_only=True)
class Options:
    tags: tuple[str, ...] = ("serve",)
    runtime: str = "native"  # or "tensorflow", which needs that extra
    device: str = "auto"  # or "cpu", "cuda", "cuda:0,1", or "reference" for the NumPy kernels alone
    # Or "float32", "bfloat16", "float16" (on a GPU) or "int8" (on the CPU, where tf32 is float32).
    precision: str = "tf32"
    precision_tolerance: float = 0.0  # 0: the default for each kind of output
    calibration_file: str = ""  # empty: the version's warm-up records
    # In place of either: inputs of the default signature, or such lists by signature.
    calibration_requests: Sequence[Any] | Mapping[str, Sequence[Any]] = ()
    # Given a version's folder and `calibration_file`. Their formats belong to the protocols.
    read_requests: Callable[[Path, str], Iterable[Recorded]] | None = None
    per_process_gpu_memory_fraction: float = 0.0  # 0: no cap
    threads: int = 0  # that one call may use on the CPU; 0: all that the process has
    zeros_for_bad_ids: bool = False  # a look-up out of range gives zeros, and no error
    prefer_tflite_model: bool = False  # over a SavedModel in the same folder
    num_tflite_pools: int = 0  # the most interpreters of a TFLite model; 0: one for each CPU
