"""API keys: who may call, and who may also change what is served."""

import asyncio
import logging
from hashlib import sha256
from hmac import compare_digest
from pathlib import Path

from app.config.settings import Settings
from app.errors import PermissionDenied, Unauthenticated
from engine.errors import InvalidInput

log = logging.getLogger(__name__)
_REREAD_SECONDS = 1.0


class Keys:
    """Holds digests only: they have one length, and are no use to whoever sees them."""

    def __init__(self, settings: Settings) -> None:
        self._files = settings.api_keys_file, settings.admin_keys_file
        self._users, self._admins = self._read()
        for path, digests in zip(self._files, (self._users, self._admins), strict=True):
            if path and not digests:
                raise InvalidInput(f"{path} holds no key. Put one on each line.")

    def check(self, authorization: bytes, api_key: bytes, *, admin: bool = False) -> bool:
        """Takes the two headers that can carry a key, and says whether it is an admin's."""
        is_needed = admin or self._files[0]
        if not (is_needed or authorization or api_key):
            return False
        scheme, _, token = authorization.partition(b" ")
        key = api_key or (token.strip() if scheme.lower() == b"bearer" else b"")
        digest = sha256(key).digest()
        if _is_among(digest, self._admins):
            return True
        if is_needed and not _is_among(digest, self._users):
            fault = "The key is not valid." if key else "This call needs a key."
            raise Unauthenticated(f"{fault} Send 'Authorization: Bearer KEY' or 'X-API-Key: KEY'.")
        if admin:
            raise PermissionDenied("This call needs a key from admin_keys_file.")
        return False

    async def follow(self) -> None:
        """Take up changes to the files. An emptied file admits nobody."""
        last_fault = ""
        while True:
            await asyncio.sleep(_REREAD_SECONDS)
            try:
                self._users, self._admins = await asyncio.to_thread(self._read)
                last_fault = ""
            except InvalidInput as error:
                if str(error) != last_fault:
                    log.error("The keys stay as they are. %s", error)
                last_fault = str(error)

    def _read(self) -> list[list[bytes]]:
        return [_digests(path) if path else [] for path in self._files]


def _is_among(digest: bytes, digests: list[bytes]) -> bool:
    return sum([compare_digest(digest, each) for each in digests]) > 0


def _digests(path: str) -> list[bytes]:
    try:
        lines = Path(path).read_text("utf-8-sig", "replace").split("\n")
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from error
    digests = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        if not (line.isascii() and line.isprintable()) or " " in line:
            raise InvalidInput(f"{path}, line {number}: a key is printable ASCII without spaces.")
        digests.append(sha256(line.encode()).digest())
    return digests
