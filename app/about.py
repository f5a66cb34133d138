"""The server's name and version."""

from functools import cache

NAME = "savedserve"


@cache
def version() -> str:
    from importlib import metadata  # slow to import, and seldom needed

    return metadata.version(NAME)


def version_line() -> str:
    return f"{NAME} {version()}"
