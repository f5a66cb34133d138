"""Runs a whole plan in native code, without the GIL. NumPy gets the steps that it refuses."""

from engine.backends.host.linker import Linked, link

__all__ = ["Linked", "link"]
