"""Learns whether a lone call is answered sooner by one thread or by several.

XNNPACK's threads spin while they wait for each other, so on cores that are busy they lose badly.
The answers are the same either way.
"""

from collections import deque
from statistics import median

_LEAST_SECONDS = 5e-4  # a shorter call is not worth a second interpreter
_SAMPLES = 3
_RETRY_EVERY = 32 * _SAMPLES  # calls, after which the slower way is measured again


class ThreadingChoice:
    """For calls of about one size."""

    def __init__(self) -> None:
        self._single, self._shared = (deque[float](maxlen=_SAMPLES) for _ in range(2))
        self._calls = 0
        self.shares = False  # for the next call

    def record(self, seconds: float) -> None:
        (self._shared if self.shares else self._single).append(seconds)
        self._calls += 1
        if self._calls % _SAMPLES:
            return
        if min(self._single, default=0) < _LEAST_SECONDS:
            self.shares = False
        elif not self._shared or self._calls % _RETRY_EVERY == 0:
            self.shares = not self.shares
        else:
            self.shares = median(self._shared) < median(self._single)
