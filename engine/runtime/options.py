"""How to load a model."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Options:
    tags: tuple[str, ...] = ("serve",)
    runtime: str = "native"  # or "tensorflow", which needs that extra
    device: str = "auto"  # or "cpu", "cuda", "cuda:0,1", or "reference" for the NumPy kernels alone
    precision: str = "tf32"  # or "float32" or "float16"; on a GPU only
    per_process_gpu_memory_fraction: float = 0.0  # 0: no cap
    threads: int = 0  # that one call may use on the CPU; 0: all that the process has
    prefer_tflite_model: bool = False  # over a SavedModel in the same folder
    num_tflite_pools: int = 0  # the most interpreters of a TFLite model; 0: one for each CPU
