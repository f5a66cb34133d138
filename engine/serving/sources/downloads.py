"""Where versions from object storage are kept while they are loaded."""

import fcntl
import os
import shutil
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

_PREFIX = "savedserve-downloads-"


class Downloads:
    """Each process locks a folder of its own, and clears those of processes that have ended."""

    def __init__(self, parent: str) -> None:
        self._parent, self._folder = parent, ""
        self._claiming = threading.Lock()

    def new_folder(self) -> Path:
        with self._claiming:
            self._folder = self._folder or _claim(Path(self._parent or tempfile.gettempdir()))
        os.makedirs(self._folder, 0o700, exist_ok=True)  # systems clear old temporary files
        return Path(tempfile.mkdtemp(dir=self._folder))


def _claim(parent: Path) -> str:
    parent.mkdir(parents=True, exist_ok=True)
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # it is in use, or another user's
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
            finally:
                os.close(descriptor)
    # It gets its name once it is locked, or a server that starts beside us could clear it.
    unnamed = Path(tempfile.mkdtemp(dir=parent.absolute()))
    fcntl.flock(os.open(unnamed, os.O_RDONLY), fcntl.LOCK_EX)  # held until the process ends
    return str(unnamed.rename(unnamed.with_name(_PREFIX + unnamed.name)))
