"""Runs regions on NVIDIA GPUs. Importing this package needs CuPy."""

from engine.backends.cuda.backend import CudaBackend
from engine.backends.cuda.gpu import Gpu, visible_gpus

__all__ = ["CudaBackend", "Gpu", "visible_gpus"]
