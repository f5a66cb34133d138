"""Faults that never leave this back end: each has its way to the CPU.

Those that go up to the signature are the engine's errors, so that loops and branches pass them on.
"""

from engine.errors import EngineError


class DeviceFull(EngineError):
    """There is no device memory left, or none within the cap."""


class TooLarge(DeviceFull):
    """One tensor is, however much memory there is. Fewer rows may fit."""


class LibraryError(Exception):
    """NVRTC or cuBLAS refused something."""


class PlanRefused(LibraryError):
    """A library would not run a plan that it had made. The next trace does without that plan."""


class Unprepared(EngineError):
    """A region has no program for a call that was to run only on programs."""
