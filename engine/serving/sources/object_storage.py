"""Base paths in S3 and Google Cloud Storage. Needs the `storage` extra."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from obstore.store import GCSStore, S3Store

from engine.errors import LoadError
from engine.serving.sources.copies import FileState, Fingerprint
from engine.serving.sources.downloads import Downloads
from engine.serving.sources.storage import numbered

# The library's own limit is 30 s for a whole download, however large, and it retries for minutes.
_PATIENCE = {"timeout": timedelta(days=1), "read_timeout": timedelta(seconds=30)}
_RETRIES: Any = {"max_retries": 3, "retry_timeout": timedelta(seconds=60)}
# The store's error code or the connection's fault, which the first line of an error leaves out.
_CAUSE = re.compile(r"(?<=<Code>)\w+|InvalidCertificate|ConnectionRefused|TimedOut|dns error")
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


class ObjectStorage:
    def __init__(self, uri: str, downloads: Downloads) -> None:
        self._scheme, _, path = uri.partition("://")
        self._bucket, _, self._prefix = path.partition("/")
        self._downloads = downloads
        self._fetched: dict[str, Path] = {}

    @cached_property
    def _store(self) -> S3Store | GCSStore:
        options: Any = _PATIENCE
        if self._scheme == "gs":
            return GCSStore(self._bucket, client_options=options, retry_config=_RETRIES)
        config, client = s3_options(os.environ)
        return S3Store(
            self._bucket, client_options=options | client, retry_config=_RETRIES, **config
        )

    def names(self) -> list[str]:
        with _as_os_error():
            listing = self._store.list_with_delimiter(self._prefix or None)
        # A bucket has no empty folders, so this is a missing base path: what is loaded stays.
        if not listing["common_prefixes"] and not listing["objects"]:
            raise OSError("there is nothing under that prefix")
        files = [each["path"].rpartition("/")[2] for each in listing["objects"]]
        folders = [prefix.rpartition("/")[2] for prefix in listing["common_prefixes"]]
        return folders + [name for name in files if not numbered([name])]

    def fingerprint(self, folder: str) -> Fingerprint:
        prefix = self._key(folder, "")
        with _as_os_error():
            objects = self._store.list(prefix).collect()
        return Fingerprint(
            {
                each["path"].removeprefix(prefix): FileState(
                    each["size"], int(each["last_modified"].timestamp() * 1e9), each["e_tag"]
                )
                for each in objects
                if each["path"].startswith(prefix)
            }
        )

    def is_cut_short(self, name: str, folder: str, whole_folder: str) -> bool:
        return False  # objects appear whole

    def fetch(self, folder: str) -> Path:
        files = self.fingerprint(folder).files
        directory = self._fetched[folder] = self._downloads.new_folder()
        # Some tools mark each folder with an empty object of its name.
        parents = {str(parent) for name in files for parent in PurePosixPath(name).parents}
        for name in files.keys() - parents:
            path = confined(directory, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file, _as_os_error():
                if files[name].size:
                    file.writelines(self._store.get(self._key(folder, name)).stream(1 << 20))
        return directory

    def discard(self, folder: str) -> None:
        if directory := self._fetched.pop(folder, None):
            shutil.rmtree(directory, ignore_errors=True)

    def _key(self, folder: str, name: str) -> str:
        return f"{self._prefix}/{folder}/{name}".removeprefix("/")


def confined(directory: Path, name: str) -> Path:
    """Whoever writes to the bucket chooses `name`."""
    if "\0" in name or {"", ".", ".."} & set(name.split("/")):
        raise LoadError(f"The object {name!r} cannot be a file inside its version's folder.")
    return directory / name


def s3_options(environment: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The store's and the client's options for the variables that the library does not read."""
    given = {name: value.strip() for name, value in environment.items() if value.strip()}
    # A secret that was made with `echo` ends in a line break, which no header can hold.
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


@contextmanager
def _as_os_error() -> Iterator[None]:
    """Clients see load errors, and a store's error document can repeat the session token."""
    try:
        yield
    except Exception as error:
        summary = re.split("[\n<]", str(error))[0].rstrip(": ")
        codes = _CAUSE.findall(str(error))[:1]
        raise OSError(": ".join([summary, *codes])) from error
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # Rust's, which is no Exception
            raise
        raise OSError("the client failed; a credential may hold an odd character") from None
