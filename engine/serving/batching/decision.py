"""When a batch starts, and which requests it takes. Pure functions of what they are given."""

import math
from typing import NamedTuple

_LEAST_PATIENCE_SECONDS, _MOST_PATIENCE_SECONDS = 0.003, 1.0


class Workers(NamedTuple):
    size: int
    busy: int  # may exceed `size`, by the spare threads
    last_start: float  # of a batch on a thread that is no spare


class Backlog(NamedTuple):
    """One queue that has requests waiting."""

    ready_at: float  # when its next batch is closed: 0 unless the operator set a time-out
    is_ample: bool  # that batch would gain little from more rows
    running: int
    last_seconds: float  # that its last batch took


def start_time(backlog: Backlog, workers: Workers) -> float:
    """When the queue's next batch may start. Infinite: not before a batch ends or fills."""
    idle = workers.size - workers.busy
    if not backlog.running:
        if idle > 0:
            return backlog.ready_at
        # Slow batches can hold every worker. So this one gets a spare thread, once no worker has
        # come free for as long as one of its own takes.
        patience = min(max(backlog.last_seconds, _LEAST_PATIENCE_SECONDS), _MOST_PATIENCE_SECONDS)
        return max(backlog.ready_at, workers.last_start + patience)
    # The last core is the event loop's, which reads the requests that would fill this batch.
    return backlog.ready_at if idle > 1 or (idle == 1 and backlog.is_ample) else math.inf


def takes_newest_first(arrival: float, deadline: float, now: float) -> bool:
    """Given the oldest request, which it is once that has spent half its time.

    Under overload the oldest would expire as they ran, and none be answered.
    """
    return now - arrival > deadline - now > 0
