"""Learns whether a request of many rows is answered sooner whole, or in a piece for each core."""

from collections import deque
from statistics import median

_LEAST_PIECE_SECONDS = 4e-4  # several times the hop to a worker and back
_LEAST_GAIN = 1.1
_LEAST_SAMPLES, _KEPT_SAMPLES = 3, 5
_RETRY_EVERY = 32  # requests


class Splitting:
    """For requests of about one size, with one number of cores to spare."""

    def __init__(self, cores: int) -> None:
        self._cores, self._requests = cores, 0
        self._whole = deque[float](maxlen=_KEPT_SAMPLES)  # seconds a row
        self._split = deque[float](maxlen=_KEPT_SAMPLES)

    def pieces(self, rows: int) -> int:
        whole, split = self._whole, self._split
        if len(whole) < _LEAST_SAMPLES:
            return 1
        count = min(self._cores, rows, int(median(whole) * rows / _LEAST_PIECE_SECONDS))
        if count < 2:
            return 1
        self._requests += 1
        is_faster = len(split) < _LEAST_SAMPLES or median(split) * _LEAST_GAIN < median(whole)
        is_retry = self._requests % _RETRY_EVERY == 0
        return count if is_faster != is_retry else 1

    def record(self, rows: int, pieces: int, seconds: float) -> None:
        (self._split if pieces > 1 else self._whole).append(seconds / rows)
