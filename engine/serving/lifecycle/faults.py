"""What the status of a version says about a fault."""

import os
import re

from engine.serving.lifecycle.versions import State, VersionStatus

# The folders of an absolute path or an address, up to its last part.
_FOLDERS = re.compile(r"""(?:\b\w+:/|(?<![^\s'"(=]))(?:/[^/\s'"]+)+/""")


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
