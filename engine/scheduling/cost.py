"""Learns which batch size is fastest from the batches that run."""

_SMOOTHING = 0.2
_GAIN_PER_DOUBLING = 1.05  # what a batch twice the size must save on each row
_MAX_BATCH_SECONDS = 0.1
_MAX_ROWS = 1024
_EXPLORE_EVERY = 64  # batches; timings taken under another load go stale


class CostModel:
    """Seconds per row, for batch sizes rounded up to a power of two."""

    def __init__(self) -> None:
        self.max_rows = 1
        self._per_row: dict[int, float] = {}
        self._batches = 0

    def record(self, rows: int, seconds: float) -> None:
        bucket, cost = _bucket(rows), seconds / rows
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

    def seconds(self, rows: int) -> float:
        """An estimate that errs on the high side; infinite before the first batch."""
        costs, bucket = self._per_row, _bucket(rows)
        if bucket in costs:
            return costs[bucket] * rows
        return min((c * max(rows, 1 << b) for b, c in costs.items()), default=float("inf"))


def _bucket(rows: int) -> int:
    return (rows - 1).bit_length()
