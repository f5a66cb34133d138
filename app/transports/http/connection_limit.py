"""Bounds the number of HTTP connections."""

from itertools import islice
from typing import Protocol

_LOOKED_AT = 64


class Connection(Protocol):
    def give_way(self) -> bool:
        """Close, unless a request is being answered. Returns whether it did."""


class ConnectionLimit:
    """When it is full, the longest unused connection goes, so idle ones lock nobody out."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._members: dict[Connection, None] = {}  # the longest unused first

    def admit(self, connection: Connection) -> bool:
        if len(self._members) >= self.size:
            for member in list(islice(self._members, _LOOKED_AT)):
                del self._members[member]
                if member.give_way():
                    break
                self._members[member] = None
            else:
                return False
        self._members[connection] = None
        return True

    def used(self, connection: Connection) -> None:
        if self._members.pop(connection, True) is None:
            self._members[connection] = None

    def leave(self, connection: Connection) -> None:
        self._members.pop(connection, None)
