"""Faults that never leave this back end: each has its way to the CPU."""


class DeviceFull(Exception):
    """There is no device memory left, or none within the cap."""


class LibraryError(Exception):
    """NVRTC or cuBLAS refused something."""


class PlanRefused(LibraryError):
    """A library would not run a plan that it had made. The next trace does without that plan."""
