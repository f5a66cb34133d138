"""JSON objects, whose keys must differ: parsers disagree on which of two counts."""

from collections import Counter
from typing import Any

from engine.errors import InvalidInput


def unique_members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InvalidInput(f"An object in the body has the key {key[:40]!r} more than once.")
    return members
