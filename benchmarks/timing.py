"""Times contestants in one process."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

FEWEST_ROUNDS = 3
Rows = dict[str, np.ndarray]


def median_seconds(*contestants: Callable[[], object], seconds: float) -> list[float]:
    """They take turns for about that long, so that noise hits all alike."""
    times: list[list[float]] = [[] for _ in contestants]
    end = time.perf_counter() + seconds
    while len(times[0]) < FEWEST_ROUNDS or time.perf_counter() < end:
        for run, taken in zip(contestants, times, strict=True):
            run()  # brings its weights back into the cache, while the other's threads go idle
            started = time.perf_counter()
            run()
            taken.append(time.perf_counter() - started)
    return list(map(statistics.median, times))


def read_rows(file: Path, count: int | None = None) -> Rows:
    return {alias: rows[:count] for alias, rows in np.load(file).items()}


def relative_error(got: np.ndarray, wanted: np.ndarray) -> float:
    return float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))


def print_heading(*columns: str) -> None:
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
