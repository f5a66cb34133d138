"""Reads the certificate and key that both protocols share."""

import ssl

from app.settings import Settings
from engine.errors import InvalidInput


def tls_context(settings: Settings) -> ssl.SSLContext:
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
