"""Faults that never leave this back end: each has its way to the CPU."""


class DeviceFull(Exception):
    """There is no device memory left, or none within the cap."""


class LibraryError(Exception):
    """NVRTC or cuBLAS refused something."""
