"""Where one request's time went. Only a request that is traced or logged has a timeline."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from time import monotonic
from typing import NamedTuple


@dataclass(slots=True)
class BatchTime:
    """A batch that held some of the request's rows."""

    rows: int
    start: float
    end: float = math.inf


class Phase(NamedTuple):
    name: str
    start: float
    end: float
    batch_rows: int = 0  # of the largest batch, for `compute`


class Timeline:
    """On time.monotonic's clock, which all of a machine's processes share."""

    def __init__(self) -> None:
        self._marks: list[tuple[str, float, list[BatchTime]]] = []

    def begin(self, name: str) -> list[BatchTime]:
        """Ends the phase before. Workers add their batches to the list, from any thread."""
        marks = self._marks
        # A request that is passed on to another process begins to be decoded twice.
        if not marks or marks[-1][0] != name or marks[-1][2]:
            marks.append((name, monotonic(), []))
        return marks[-1][2]

    def phases(self, end: float) -> Iterator[Phase]:
        """The wait for the event loop, after a batch has ended, belongs to none."""
        for (name, start, batches), (_, stop, _) in pairwise([*self._marks, ("", end, [])]):
            if ran := [batch for batch in batches if batch.start <= stop]:
                first, last = min(b.start for b in ran), max(b.end for b in ran)
                yield Phase(name, start, first)
                yield Phase("compute", first, min(last, stop), max(b.rows for b in ran))
            else:
                yield Phase(name, start, stop)
