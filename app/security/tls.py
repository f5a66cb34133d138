"""The certificates and keys of both protocols, which may be replaced while the server runs."""

import asyncio
import logging
import ssl
from pathlib import Path
from typing import NamedTuple

from app.config.files import read_ssl_config
from app.config.settings import Settings
from engine.errors import InvalidInput

log = logging.getLogger(__name__)
_REREAD_SECONDS = 1.0


class Pem(NamedTuple):
    key: bytes
    chain: bytes
    roots: bytes
    verifies_clients: bool


class Certificates:
    """Each new connection takes what these hold at that moment."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.rest: ssl.SSLContext | None = None
        self.grpc: Pem | None = None
        self._from_files: Pem | None = None
        self._read()

    async def follow(self) -> None:
        last_fault = ""
        while True:
            await asyncio.sleep(_REREAD_SECONDS)
            try:
                before = self.rest, self.grpc
                await asyncio.to_thread(self._read)
                if before != (self.rest, self.grpc):
                    log.info("New connections get the new certificate")
                last_fault = ""
            except InvalidInput as error:  # perhaps only one of the pair has been replaced yet
                if str(error) != last_fault:
                    log.error("The certificate stays as it is. %s", error)
                last_fault = str(error)

    def _read(self) -> None:
        settings = self._settings
        if settings.tls_cert_file and (pem := _files(settings)) != self._from_files:
            self.rest, self._from_files = _context(settings), pem
        if settings.ssl_config_file:
            config = read_ssl_config(settings.ssl_config_file)
            texts = config.server_key, config.server_cert, config.custom_ca
            key, chain, roots = (text.encode() for text in texts)
            self.grpc = Pem(key, chain, roots, config.client_verify)
        else:
            self.grpc = self._from_files


def _files(settings: Settings) -> Pem:
    contents = []
    for name in ("tls_key_file", "tls_cert_file", "tls_client_ca_file"):
        path = getattr(settings, name)
        try:
            contents.append(Path(path).read_bytes() if path else b"")
        except OSError as error:
            raise InvalidInput(f"Cannot read {name} {path}: {error.strerror}.") from error
    key, chain, roots = contents
    return Pem(key, chain, roots, bool(settings.tls_client_ca_file))


def _context(settings: Settings) -> ssl.SSLContext:
    """It also says what is wrong with the files, which gRPC does not."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    files = f"tls_cert_file {settings.tls_cert_file} and tls_key_file {settings.tls_key_file}"
    try:
        # With no password at all, OpenSSL would ask the terminal for one.
        context.load_cert_chain(settings.tls_cert_file, settings.tls_key_file, password="")
        if settings.tls_client_ca_file:
            files = f"tls_client_ca_file {settings.tls_client_ca_file}"
            context.load_verify_locations(settings.tls_client_ca_file)
            context.verify_mode = ssl.CERT_REQUIRED
    except ssl.SSLError as error:
        cause = error.reason or "not PEM, or locked with a password"
        raise InvalidInput(f"Cannot use {files}: {cause}.") from error
    except OSError as error:
        raise InvalidInput(f"Cannot read {files}: {error.strerror}.") from error
    return context
