"""The state of a version, and what it says about a fault."""

import os
import re
from dataclasses import dataclass
from enum import Enum, auto

from engine.errors import FailedPrecondition

# The folders of an absolute path or an address, up to its last part.
_FOLDERS = re.compile(r"""(?:\b\w+:/|(?<![^\s'"(=]))(?:/[^/\s'"]+)+/""")


class State(Enum):
    LOADING = auto()
    AVAILABLE = auto()
    UNLOADING = auto()
    END = auto()


@dataclass(frozen=True)
class VersionStatus:
    state: State
    error_code: str = "OK"
    error_message: str = ""
    public_message: str = ""  # the same, without paths of the host

    def message(self, is_admin: bool) -> str:
        return self.error_message if is_admin else self.public_message


@dataclass(frozen=True)
class VersionEvent:
    """A version's status has changed, or it has been evicted."""

    name: str
    version: int
    status: VersionStatus
    is_eviction: bool = False


class HeldBack(FailedPrecondition):
    """By a guarded rollout. The message may quote a request, which only admins may see."""

    def __init__(self, message: str, public_message: str) -> None:
        super().__init__(message)
        self.public_message = public_message


def faulty(state: State, code: str, message: str, base_path: str) -> VersionStatus:
    message = _as_utf8(message)
    return VersionStatus(state, code, message, without_paths(message, base_path))


def without_paths(message: str, base_path: str) -> str:
    """What lies under the base path keeps its place there, and all else only its name."""
    for root in (base_path, os.path.realpath(base_path)):
        if root.strip("/"):
            message = message.replace(f"{_as_utf8(root)}/", "")
            message = message.replace(_as_utf8(root), "The base path")
    return _FOLDERS.sub("", message)


def _as_utf8(message: str) -> str:
    """Paths need not be UTF-8."""
    return message.encode(errors="backslashreplace").decode()
