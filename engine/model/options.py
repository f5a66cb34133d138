"""How to load a model."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Options:
    tags: tuple[str, ...] = ("serve",)
    device: str = "auto"  # "auto", "cpu", or "reference" for the NumPy kernels alone
    threads: int = 0  # that one call may use on the CPU; 0: all that the process has
