"""Runs regions on ONNX Runtime's CPU kernels, lowered in memory."""

from engine.backends.cpu.backend import CpuBackend

__all__ = ["CpuBackend"]
