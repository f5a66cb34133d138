"""Learns which batch size is fastest from the batches that run."""

_SMOOTHING = 0.2
_GAIN_PER_DOUBLING = 1.05  # what a batch twice the size must save on each row
_MAX_BATCH_SECONDS = 0.1
_MAX_ROWS = 1024
_TINY_SECONDS, _SHORT_SECONDS = 200e-6, 1e-3
_EXPLORE_EVERY = 64  # batches; timings taken under another load go stale


class CostModel:
    """Seconds per row, for batch sizes rounded up to a power of two."""

    def __init__(self) -> None:
        self.max_rows = 1
        self._per_row: dict[int, float] = {}
        self._batches = 0
        self.tiny_rows = 0  # so many rows take less than a hop to a worker and back
        self.short_rows = 0  # and so many do not hold up the event loop

    def record(self, rows: int, seconds: float) -> None:
        bucket, cost = _bucket(rows), seconds / rows
        # Where shapes decide the cost, the fastest run is the true one.
        self.tiny_rows = max(self.tiny_rows, _rows_within(_TINY_SECONDS, rows, seconds))
        self.short_rows = max(self.short_rows, _rows_within(_SHORT_SECONDS, rows, seconds))
        known = self._per_row.get(bucket, cost)
        # Interruptions only ever add time, so a slow run counts for less than a fast one.
        cost = known + _SMOOTHING * (min(cost, 2 * known) - known) if 2 * cost > known else cost
        costs = self._per_row = {**self._per_row, bucket: cost}  # workers read it unlocked
        self._batches += 1
        best = min(costs, key=lambda b: costs[b] * _GAIN_PER_DOUBLING**b)
        if best + 1 not in costs or self._batches % _EXPLORE_EVERY == 0:
            best += 1
        elif self._batches % _EXPLORE_EVERY == _EXPLORE_EVERY // 2:
            best = max(best - 1, 0)
        affordable = int(_MAX_BATCH_SECONDS / max(cost, 1e-9))
        self.max_rows = max(1, min(1 << best, affordable, _MAX_ROWS))


def _rows_within(limit: float, rows: int, seconds: float) -> int:
    """Fewer rows may take no less time, and more may take longer in proportion."""
    return int(rows * limit / max(seconds, 1e-6)) if seconds <= limit else 0


def _bucket(rows: int) -> int:
    return (rows - 1).bit_length()
