"""The log: readable lines or JSON, in which a client's text cannot pass for a record."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from textwrap import indent
from typing import Any

MAX_TEXT = 200  # characters of a path or name that a client chose
_HANDLER = logging.StreamHandler()
_REQUEST_ID = re.compile(r"[!-~]{1,128}")


def start_logging() -> None:
    _HANDLER.setFormatter(TextFormat())
    logging.basicConfig(handlers=[_HANDLER], level=logging.WARNING)
    logging.captureWarnings(True)


@contextmanager
def held_back() -> Iterator[Callable[[str, str], None]]:
    """Records wait until the block ends, for it may set their format and the level."""
    records: list[logging.LogRecord] = []
    hold: Any = records.append  # a filter that says no
    _HANDLER.addFilter(hold)
    try:
        yield _configure
    finally:
        _HANDLER.removeFilter(hold)
        for record in records:
            _HANDLER.handle(record)


def _configure(log_format: str, level: str) -> None:
    _HANDLER.setFormatter(JsonFormat() if log_format == "json" else TextFormat())
    for package in ("app", "engine", "native"):
        logging.getLogger(package).setLevel(level.upper())


def request_id(given: str | None) -> str:
    """The client's, if it is fit for a header and a log line; else a new one."""
    return given if given and _REQUEST_ID.fullmatch(given) else os.urandom(8).hex()


class TextFormat(logging.Formatter):
    """A record may have `fields`, a dict, and `block`, text that is set apart below it."""

    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", {})
        pairs = [f"{name}={value!r}" for name, value in fields.items()]
        words = [self.formatTime(record), record.levelname, record.getMessage(), *pairs]
        text = _printable(" ".join(words))
        if block := _block(self, record):
            lines = "\n".join(map(_printable, block.split("\n")))
            text += f"\n\n{indent(lines, '  ')}\n"
        return text


class JsonFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        import json

        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat("T", "milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if block := _block(self, record):
            entry["detail"] = block
        return json.dumps(entry)


def _block(formatter: logging.Formatter, record: logging.LogRecord) -> str:
    if record.exc_info:
        return formatter.formatException(record.exc_info)
    return getattr(record, "block", "")


def _printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
