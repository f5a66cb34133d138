"""Collects why rules declined, for those who ask."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from engine.ir.graph import Node


class Declined(NamedTuple):
    what: str  # a pattern, or a back end
    op: str
    name: str
    reason: str


_collected: ContextVar[dict[tuple[str, ...], Declined] | None] = ContextVar("why", default=None)


@contextmanager
def explained() -> Iterator[dict[tuple[str, ...], Declined]]:
    """A node may be offered to a rule several times, and the last answer counts."""
    token = _collected.set(found := dict[tuple[str, ...], Declined]())
    try:
        yield found
    finally:
        _collected.reset(token)


def note(what: str, node: Node, reason: str) -> None:
    """An empty reason says that it was taken after all."""
    if (found := _collected.get()) is not None:
        found.pop((what, node.op, node.name), None)
        if reason:
            found[what, node.op, node.name] = Declined(what, node.op, node.name, reason)
