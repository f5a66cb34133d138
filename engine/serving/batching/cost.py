"""Learns from the batches that run which size is fastest, and what is too quick for a worker."""

from collections import deque

_GAIN_PER_DOUBLING = 1.07  # what a batch twice the size must save on each row
_MAX_BATCH_SECONDS = 0.1
MAX_ROWS = 1024
_AMPLE_SECONDS = 2.5e-3  # a shorter batch takes more from the event loop than another core gives
_AMPLE_SHARE = 4  # one under a quarter of the best size is mostly fixed cost
_TINY_SECONDS, _SHORT_SECONDS = 200e-6, 1e-3
_LEAST_SAMPLES, _KEPT_SAMPLES = 3, 9
# Timings taken under another load go stale, so the sizes beside the best are tried again.
_RETRY_CLOSE_EVERY, _RETRY_EVERY = 8, 64  # batches
_CLOSE = 1.5  # times the best cost: noise alone can explain that much


class CostModel:
    """Workers write to it unlocked: a lost sample does no harm."""

    def __init__(self) -> None:
        self.max_rows = 1
        self.ample_rows = MAX_ROWS  # so many are worth a core, though they fill no batch
        self.tiny_rows = 0  # so many rows take less than a hop to a worker and back
        self.short_rows = 0  # and so many do not hold up the event loop
        self._samples: dict[int, deque[float]] = {}
        self._per_row: dict[int, float] = {}  # seconds, by log2 of the rows, rounded up
        self._batches = 0

    def record(self, rows: int, seconds: float, backlog: bool) -> None:
        """Only batches behind which others wait are compared: a lone one has more cores."""
        # Where shapes decide the cost, the fastest run is the true one.
        self.tiny_rows = max(self.tiny_rows, _rows_within(_TINY_SECONDS, rows, seconds))
        self.short_rows = max(self.short_rows, _rows_within(_SHORT_SECONDS, rows, seconds))
        if not backlog:
            return
        bucket = (rows - 1).bit_length()
        samples = self._samples.setdefault(bucket, deque(maxlen=_KEPT_SAMPLES))
        samples.append(max(seconds / rows, 1e-9))
        if len(samples) >= _LEAST_SAMPLES:
            self._per_row = {**self._per_row, bucket: sorted(samples)[len(samples) // 2]}
            self._choose(self._per_row)

    def _choose(self, costs: dict[int, float]) -> None:
        self._batches += 1
        chosen = best = min(costs, key=lambda b: costs[b] * _GAIN_PER_DOUBLING**b)
        is_close = costs.get(best + 1, 0) < costs[best] * _CLOSE
        period = _RETRY_CLOSE_EVERY if is_close else _RETRY_EVERY
        if best + 1 not in costs or self._batches % period == 0:
            chosen += 1
        elif self._batches % _RETRY_EVERY == _RETRY_EVERY // 2 + 1:
            chosen = max(best - 1, 0)
        affordable = int(_MAX_BATCH_SECONDS / costs[best])
        self.max_rows = max(1, min(1 << chosen, affordable, MAX_ROWS))
        self.ample_rows = max(int(_AMPLE_SECONDS / costs[best]), self.max_rows // _AMPLE_SHARE)


def _rows_within(limit: float, rows: int, seconds: float) -> int:
    """Fewer rows may take no less time, and more may take longer in proportion."""
    return int(rows * limit / max(seconds, 1e-6)) if seconds <= limit else 0
