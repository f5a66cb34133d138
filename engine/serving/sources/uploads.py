"""Publishes to a bucket, which cannot rename a folder.

An object `.publishing-NUMBER` beside the versions claims a number, and hides that version from
servers. Only one publisher can create it, and deleting it makes the version visible.
"""

import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from obstore.exceptions import AlreadyExistsError

from engine.errors import LoadError
from engine.serving.sources.object_storage import Prefix
from engine.serving.sources.publishing import Draft, next_version
from engine.serving.sources.storage import PUBLISHING, numbered
from engine.serving.sources.stores import as_os_error, delete, open_store

_PART_BYTES, _MAX_PARTS, _PARTS_AT_ONCE = 8 << 20, 9000, 4  # S3 takes 10,000 parts


class Bucket:
    def __init__(self, uri: str) -> None:
        with as_os_error():
            self._prefix = Prefix(uri, open_store(uri, for_uploads=True))

    @contextmanager
    def newest_assets(self) -> Iterator[Path | None]:
        names = self._prefix.names()
        versions = numbered(name for name in names if f"{PUBLISHING}{name}" not in names)
        with tempfile.TemporaryDirectory() as directory:
            try:
                if versions:
                    assets = Path(directory, "assets")
                    self._prefix.download(f"{versions[max(versions)]}/assets", assets)
            except (OSError, LoadError):  # a broken version must not stop its successor
                versions = {}
            yield Path(directory) if versions else None

    @contextmanager
    def draft(self) -> Iterator[Draft]:
        upload = _Upload(self._prefix)
        try:
            upload.claim()
            yield upload
        except BaseException as error:
            try:
                upload.abandon()
            except OSError as failure:
                error.add_note(upload.leftovers(failure))
            raise


class _Upload:
    def __init__(self, prefix: Prefix) -> None:
        self._prefix, self._store = prefix, prefix.store
        self._token = secrets.token_hex(16).encode()
        self._version = 0
        self._written: list[str] = []

    @property
    def _claim(self) -> str:
        return self._prefix.key(f"{PUBLISHING}{self._version}")

    def claim(self) -> None:
        # Credentials that cannot delete could neither finish nor clean up, so they fail here.
        self._delete(self._prefix.key(f"{PUBLISHING}{self._token.decode()}"))
        while True:
            names = [name.removeprefix(PUBLISHING) for name in self._prefix.names()]
            self._version = next_version(self._prefix.uri, [*names, str(self._version)])
            with as_os_error(), suppress(AlreadyExistsError):
                self._store.put(self._claim, self._token, mode="create")
            if self._has_claim():
                if not self._prefix.objects(str(self._version)):
                    return
                self._delete(self._claim)  # another publisher has come and gone since the listing

    def write(self, name: str, size: int, data: Iterable[bytes]) -> None:
        self._written.append(key := self._prefix.key(f"{self._version}/{name}"))
        is_small, part = size <= _PART_BYTES, max(_PART_BYTES, size // _MAX_PARTS)
        body = b"".join(data) if is_small else iter(data)
        with as_os_error():
            self._store.put(
                key,
                body,
                use_multipart=not is_small,
                chunk_size=part,
                max_concurrency=_PARTS_AT_ONCE,
            )

    def commit(self) -> int:
        if not self._has_claim():
            self._written.clear()  # they may be the other's by now
            raise OSError(f"somebody else has removed or replaced {self._claim}")
        self._delete(self._claim)
        return self._version

    def abandon(self) -> None:
        for key in reversed(self._written):
            self._delete(key)
        if self._version and self._has_claim():
            self._delete(self._claim)

    def leftovers(self, failure: OSError) -> str:
        uri, version = self._prefix.uri, self._version
        folder = f"{uri}/{version}/ and then " if self._written else ""
        return (
            f"Cleaning up failed too: {failure}. Delete {folder}{uri}/{PUBLISHING}{version}, if "
            "no other publisher is running."
        )

    def _delete(self, key: str) -> None:
        with as_os_error():
            delete(self._store, key)

    def _has_claim(self) -> bool:
        """The reply to a put does not tell: a retry may have met our own first try."""
        with as_os_error(), suppress(FileNotFoundError):
            return bytes(self._store.get(self._claim).bytes()) == self._token
        return False
