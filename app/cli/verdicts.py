"""What `savedserve verify` has found for each signature, and how it reports that."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from app.cli.terminal import counted, milliseconds, say, table, with_progress
from app.cli.timing import time_calls
from engine import EngineError
from engine.compile.comparison import Answer
from engine.runtime.tolerance import Difference, Tolerance

_FAULTS_SHOWN = 3
_TIMING_ROUNDS = 2  # the two take turns, so that a busy moment does not fall on one alone

Calls = tuple[Callable[[], Answer], Callable[[], Answer]]  # one request: the reference's first


@dataclass
class Result:
    compared: int = 0  # requests that both sides answered
    first: tuple[str, Calls] | None = None  # of those, with the name of its source
    largest: float = 0.0
    faults: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    tipped: int = 0  # answers that differ only because rounding tipped a quantiser's step

    def add(
        self, source: str, number: int, calls: Calls, answer: Answer, difference: Difference
    ) -> None:
        which = f"{source} request {number}"
        self.largest = max(self.largest, difference.largest)
        if difference.fault:
            self.faults.append(f"In {which}, {difference.fault}")
        if difference.values:
            self.compared, self.first = self.compared + 1, self.first or (source, calls)
        elif not difference.fault:
            cause = f"is refused by both: {answer}" if isinstance(answer, EngineError) else ""
            self.skipped.append(f"The {which} {cause or 'gives no values, or only NaN.'}")


def timed_table(results: Mapping[str, Result], sides: tuple[str, str], seconds: float) -> str:
    """`sides` are the names of the reference and of the other."""
    times = [f"{side} ms" for side in sides]
    headings = ("Signature", "Requests", "Largest difference", *times, "Speed", "Result")
    rows = [_row(name, results[name], seconds) for name in with_progress(results, "Timing")]
    return table([headings, *rows], "<<>>>><")


def _row(name: str, result: Result, seconds: float) -> Sequence[str]:
    verdict = "DIFFERENT" if result.faults else "same" if result.compared else "NOT COMPARED"
    if not result.first:
        return name, "0", "-", "-", "-", "-", verdict
    source, calls = result.first
    before, after = median_seconds(calls, seconds)
    return (
        name,
        f"{result.compared} {source}",
        f"{result.largest:.1e}" if result.largest else "0",
        milliseconds(before),
        milliseconds(after),
        f"{before / after:.2f}x",
        verdict,
    )


def median_seconds(calls: Calls, seconds: float) -> list[float]:
    durations: dict[Callable[[], Answer], list[float]] = {call: [] for call in calls}
    for call in calls * _TIMING_ROUNDS:
        durations[call] += time_calls(call, seconds / _TIMING_ROUNDS)
    return list(map(statistics.median, durations.values()))


def conclude(
    results: Mapping[str, Result], tolerance: Tolerance, reference: str, advice: str
) -> bool:
    """Returns whether the answers count as the same. If some do not, it gives the `advice`."""
    for name, result in results.items():
        for heading, notes in (("differs", result.faults), ("not compared", result.skipped)):
            if notes:
                say("", f"{name}, {heading}:", *(f"  {note}" for note in notes[:_FAULTS_SHOWN]))
            if len(notes) > _FAULTS_SHOWN:
                say(f"  ... and {len(notes) - _FAULTS_SHOWN} more.")
        if result.tipped:
            say(
                "",
                f"{name}: rounding tipped a quantiser in {counted(result.tipped, 'answer')}.",
                "  TensorFlow agrees once its quantisers' inputs are rounded as ours are.",
            )
    compared = sum(result.compared for result in results.values())
    within = f"rtol={tolerance.relative:g}"
    within += "" if tolerance.absolute is None else f" and atol={tolerance.absolute:g}"
    if compared:
        say("", "Times are medians for the first request, called in this process with no server.")
    if faults := sum(len(result.faults) for result in results.values()):
        say("", f"FAILED: {counted(faults, 'answer')} differed from {reference}'s, with {within}.")
        say(advice)
    elif not compared:
        say("", "FAILED: nothing could be compared. Give real requests with --requests=FILE.")
    else:
        unchecked = [name for name, result in results.items() if not result.compared]
        say("", f"PASSED: {counted(compared, 'answer')} matched {reference}'s, within {within}.")
        if unchecked:
            say(f"This says nothing of {', '.join(unchecked)}.")
    return compared > 0 and not faults
