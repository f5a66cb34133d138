"""Clients of S3, Google Cloud Storage and Azure, set up from each one's usual variables."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

from obstore.store import AzureStore, GCSStore, S3Store

from engine.errors import EngineError

Store = AzureStore | GCSStore | S3Store
# The store's and the client's options, for the variables that the library does not read.
_Options = tuple[dict[str, Any], dict[str, Any]]

# The library's own limit is 30 s for a whole download, however large, and it retries for minutes.
_PATIENCE = {"timeout": timedelta(days=1), "read_timeout": timedelta(seconds=30)}
_UPLOAD_PATIENCE = {"read_timeout": timedelta(minutes=5)}  # no reply comes while a part is sent
_DELETE_SECONDS = 30
_RETRIES: Any = {"max_retries": 3, "retry_timeout": timedelta(seconds=60)}
# The store's error code or the connection's fault, which the first line of an error leaves out.
_CAUSE = re.compile(r"(?<=<Code>)\w+|InvalidCertificate|ConnectionRefused|TimedOut|dns error")
_QUERY = re.compile(r"\?\S*=\S*")  # of a URL, where a shared access signature travels
_DENIED = re.compile("401 Unauthorized|403 Forbidden")
_AWS_HEADER_VALUES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_REGION",
)
_AWS_CREDENTIAL_SOURCES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_GOOGLE_CREDENTIAL_SOURCES = re.compile(
    r"(GOOGLE_)?SERVICE_ACCOUNT\w*|GOOGLE_(APPLICATION_CREDENTIALS|BEARER_TOKEN|SKIP_SIGNATURE)"
)
_TRUE = ("1", "true", "on", "yes", "y")  # as the library reads a switch
_GCLOUD_CREDENTIALS = ".config/gcloud/application_default_credentials.json"
# For each option: its name in a connection string, then the variables that outrank that.
_AZURE_NAMES = {
    "account_name": ("accountname", "AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"),
    "account_key": ("accountkey", "AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY"),
    "sas_key": ("sharedaccesssignature", "AZURE_STORAGE_SAS_TOKEN"),
    "endpoint": ("blobendpoint", "AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"),
}


def open_store(uri: str, *, unsigned: bool = False, for_uploads: bool = False) -> Store:
    scheme, _, path = uri.partition("://")
    kind, options = {
        "az": (AzureStore, azure_options),
        "gs": (GCSStore, google_options),
        "s3": (S3Store, s3_options),
    }[scheme]
    config, client = options(os.environ)
    return kind(
        path.partition("/")[0],
        client_options=_PATIENCE | (_UPLOAD_PATIENCE if for_uploads else {}) | client,
        retry_config=_RETRIES,
        **config | ({"skip_signature": True} if unsigned else {}),
    )


def delete(store: Store, key: str) -> None:
    """The library deletes from Azure in batches, for which a shared access signature may not do."""
    if isinstance(store, AzureStore) and "account_key" not in store.config:
        config = store.config
        if signature := config.get("sas_key"):
            host = f"https://{config.get('account_name')}.blob.core.windows.net"
            path = quote(f"{config['container_name']}/{key}")
            url = f"{config.get('endpoint', host).rstrip('/')}/{path}?{signature.lstrip('?')}"
            try:
                urlopen(Request(url, method="DELETE"), timeout=_DELETE_SECONDS).close()
            except HTTPError as error:
                if error.code != HTTPStatus.NOT_FOUND:
                    raise
            return
    with suppress(FileNotFoundError):
        store.delete(key)


def may_be_public(uri: str) -> bool:
    """Whether it is Google's, and only the instance could give credentials for it."""
    given = _stripped(os.environ)
    return (
        uri.startswith("gs://")
        and not any(map(_GOOGLE_CREDENTIAL_SOURCES.fullmatch, given))
        and not os.path.exists(os.path.join(given.get("HOME", "/"), _GCLOUD_CREDENTIALS))
    )


def s3_options(environment: Mapping[str, str]) -> _Options:
    given = _stripped(environment)
    config: dict[str, Any] = {n.lower(): given[n] for n in _AWS_HEADER_VALUES if n in given}
    client: dict[str, Any] = {}
    if endpoint := given.get("S3_ENDPOINT"):
        scheme = "http" if given.get("S3_USE_HTTPS") == "0" else "https"
        config["endpoint"] = endpoint if "://" in endpoint else f"{scheme}://{endpoint}"
    endpoints = [value for name, value in given.items() if name.startswith("AWS_ENDPOINT")]
    if any(each.startswith("http://") for each in (config.get("endpoint", ""), *endpoints)):
        client["allow_http"] = True
    if "S3_REGION" in given and "AWS_REGION" not in given:
        config["region"] = given["S3_REGION"]
    if given.get("S3_VERIFY_SSL") == "0":
        client["allow_invalid_certificates"] = True
    if authority := given.get("S3_CA_FILE") or given.get("AWS_CA_BUNDLE"):
        client["root_certificate"] = Path(authority).read_bytes()
    for variable, option in (("CONNECT", "connect_timeout"), ("REQUEST", "read_timeout")):
        if milliseconds := given.get(f"S3_{variable}_TIMEOUT_MSEC"):
            client[option] = f"{milliseconds}ms"
    no_metadata = given.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
    if no_metadata and given.keys().isdisjoint(_AWS_CREDENTIAL_SOURCES):
        config["skip_signature"] = True  # the library would ask the instance for keys
    return config, client


def google_options(environment: Mapping[str, str]) -> _Options:
    config: dict[str, Any] = {}
    if host := environment.get("STORAGE_EMULATOR_HOST"):
        config = {"base_url": host if "://" in host else f"http://{host}", "skip_signature": True}
    if host or environment.get("GOOGLE_SKIP_SIGNATURE", "").lower() in _TRUE:
        # For a write, the library would ask the instance for a token all the same.
        config["credential_provider"] = lambda: {"token": "", "expires_at": None}
    url = config.get("base_url", environment.get("GOOGLE_BASE_URL", ""))
    return config, {"allow_http": True} if url.startswith("http://") else {}


def azure_options(environment: Mapping[str, str]) -> _Options:
    given = _stripped(environment)
    pairs = (p.partition("=") for p in given.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";"))
    connection = {name.strip().lower(): value.strip() for name, _, value in pairs}
    config: dict[str, Any] = {}
    for option, (part, *variables) in _AZURE_NAMES.items():
        if value := next(filter(None, map(given.get, variables)), connection.get(part)):
            config[option] = value
    if connection.get("usedevelopmentstorage") == "true":
        config["use_emulator"] = True
    elif "account_name" not in config and "AZURE_STORAGE_USE_EMULATOR" not in given:
        if "endpoint" not in config:
            raise OSError("set AZURE_STORAGE_ACCOUNT_NAME or AZURE_STORAGE_CONNECTION_STRING")
        config["account_name"] = "unnamed"  # the library wants one, but only keys sign with it
    if suffix := connection.get("endpointsuffix"):
        config.setdefault("endpoint", f"https://{config.get('account_name')}.blob.{suffix}")
    return config, {"allow_http": True} if config.get("endpoint", "").startswith("http://") else {}


def _stripped(environment: Mapping[str, str]) -> dict[str, str]:
    """A secret that was made with `echo` ends in a line break, which no header can hold."""
    return {name: value.strip() for name, value in environment.items() if value.strip()}


@contextmanager
def as_os_error() -> Iterator[None]:
    """Clients see load errors, and a store's error document can repeat the session token."""
    try:
        yield
    except EngineError:  # from the data of an upload
        raise
    except Exception as error:
        summary = _QUERY.sub("", re.split("[\n<]", str(error))[0]).rstrip(": \ufeff")
        codes = _CAUSE.findall(str(error))[:1]
        kind = PermissionError if _DENIED.search(str(error)) else OSError
        raise kind(": ".join([summary, *codes])) from error
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # Rust's, which is no Exception
            raise
        raise OSError("the client failed; a credential may hold an odd character") from None
