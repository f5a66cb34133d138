"""How a rule says that it does not apply."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from engine.errors import InvalidInput

log = logging.getLogger(__name__)
T = TypeVar("T")


class Decline(Exception):
    """A rule does not apply, or needs a fact that is not known before the call."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason or "its operands are not of a kind that the rule takes")


def require(condition: object, reason: str = "") -> None:
    if not condition:
        raise Decline(reason)


def only(items: Iterable[T]) -> T:
    found = list(items)
    require(len(found) == 1)
    return found[0]


def in_step(*columns: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
    """`zip`, of columns that must be equally long."""
    listed = list(map(list, columns))
    require(len(set(map(len, listed))) <= 1, "the ranks do not fit")
    return zip(*listed, strict=True)


class Attempt:
    """A block that may decline, and then ends early with a `reason`.

    Operands that the op's kernel will reject are that kernel's to report. Any other exception is
    a bug. It is logged, which fails a test, but it costs a model only that rule.
    """

    reason = ""

    def __enter__(self) -> "Attempt":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if not isinstance(error, Exception) or isinstance(error, MemoryError):
            return False
        if not isinstance(error, Decline | InvalidInput):
            log.error("A rule failed, and is left out", exc_info=error)
        self.reason = str(error) or repr(error)
        return True
