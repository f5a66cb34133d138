"""`savedserve verify`: does this model answer here as it does on TensorFlow, and how fast?"""

import argparse
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from app.cli.arguments import exit_code, new_parser, not_negative, options_of
from app.cli.samples import REQUESTS_HELP, Sample, recorded_samples
from app.cli.terminal import counted, milliseconds, say, table, with_progress
from app.cli.timing import time_calls
from engine import EngineError, InvalidInput, Model, Options, load
from engine.compile.comparison import Answer, Tolerance, compare
from engine.compile.quantiser_replay import QuantiserReplay, has_quantisers
from engine.compile.sample_inputs import find_recipe
from engine.frontends import tflite

_MADE_UP_ROWS = (1, 1, 2, 3, 8)
_FAULTS_SHOWN = 3
_TIMING_ROUNDS = 2  # the two take turns, so that a busy moment does not fall on one alone
_HEADINGS = ("Signature", "Requests", "Largest difference", "TensorFlow ms", "savedserve ms")


@dataclass
class _Result:
    answered: list[Sample] = field(default_factory=list)  # by both, and compared
    largest: float = 0.0
    faults: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    tipped: int = 0  # answers that differ only because rounding tipped a quantiser's step


def main(arguments: list[str]) -> int:
    parser = new_parser(
        "verify",
        "Run the same requests on TensorFlow and on savedserve, and compare. Exits 1 if an answer "
        "differs, or if none could be compared. TensorFlow does not confine the model.",
        without=["runtime"],
    )
    parser.add_argument("--requests", metavar="FILE", type=Path, help=REQUESTS_HELP)
    parser.add_argument("--signature", default="", help="Check this signature alone.")
    for flag, default, meaning in (
        ("rtol", 1e-4, "Floats may differ by atol + rtol * |TensorFlow's value|."),
        ("seconds", 1.0, "How long to time each side, for each signature."),
    ):
        parser.add_argument(
            f"--{flag}", type=not_negative, default=default, help=f"{meaning} (default: {default})"
        )
    parser.add_argument(
        "--atol",
        type=not_negative,
        help="See rtol. (default: none for an output that is all positive; else 1e-5, or less in "
        "proportion if its values are all below 1)",
    )
    return exit_code(_verify, parser.parse_args(arguments))


def _verify(arguments: argparse.Namespace) -> bool:
    options, tolerance = options_of(arguments), Tolerance(arguments.rtol, arguments.atol)
    ours = load(arguments.directory, options)
    names = [ours.signature(arguments.signature).name] if arguments.signature else ours.signatures
    recorded = recorded_samples(ours, arguments.requests, arguments.signature)
    load_theirs = partial(load, arguments.directory, replace(options, runtime="tensorflow"))
    theirs = load_theirs()

    results = {name: _Result() for name in names}
    samples = [sample for sample in recorded if sample.signature in results]
    for name in [name for name in names if all(s.signature != name for s in samples)]:
        try:
            if arguments.requests:
                raise InvalidInput(f"{arguments.requests.name} has no request for it.")
            samples += _made_up(name, ours, theirs)
        except InvalidInput as error:
            results[name].skipped.append(str(error))
    if any(signature.stateful for signature in theirs.signatures.values()):
        theirs = load_theirs()  # trying inputs on it may have changed its state
    replay = cache(partial(_replay, arguments.directory, options, tolerance))
    for sample in with_progress(samples, "Comparing"):
        _check(sample, ours, theirs, replay, tolerance, results[sample.signature])

    rows = [
        _row(name, results[name], ours, theirs, arguments.seconds)
        for name in with_progress(results, "Timing")
    ]
    say(str(arguments.directory), "", table([(*_HEADINGS, "Speed", "Result"), *rows], "<<>>>><"))
    return _conclude(results, tolerance)


def _made_up(name: str, ours: Model, theirs: Model) -> list[Sample]:
    recipe = find_recipe(ours.signatures[name], judge=theirs.signatures[name])
    return [
        Sample(name, recipe.inputs(rows, seed), "made-up", seed + 1)
        for seed, rows in enumerate(_MADE_UP_ROWS)
    ]


def _answer(model: Model, sample: Sample) -> Answer:
    try:
        return model.signatures[sample.signature].run(sample.inputs, sample.outputs)
    except EngineError as error:
        return error


def _replay(directory: Path, options: Options, tolerance: Tolerance) -> QuantiserReplay | None:
    if tflite.is_chosen(directory, options.prefer_tflite_model):
        return None
    is_quantised = has_quantisers(directory, options)
    return QuantiserReplay(directory, options, tolerance.relative) if is_quantised else None


def _check(
    sample: Sample,
    ours: Model,
    theirs: Model,
    replay: Callable[[], QuantiserReplay | None],
    tolerance: Tolerance,
    result: _Result,
) -> None:
    wanted = _answer(theirs, sample)
    answer = _answer(ours, sample)
    difference, which = (
        compare(answer, wanted, tolerance),
        f"{sample.source} request {sample.number}",
    )
    may_repeat = isinstance(answer, dict) and not ours.signatures[sample.signature].stateful
    if (
        difference.fault
        and may_repeat
        and compare(_answer(theirs, sample), wanted, tolerance).fault
    ):
        result.skipped.append(f"TensorFlow's own answer to {which} changes from run to run.")
        return
    result.largest = max(result.largest, difference.largest)
    if difference.fault and may_repeat and isinstance(wanted, dict) and (again := replay()):
        replayed = again.answer(sample.signature, sample.inputs, sample.outputs)
        if not compare(answer, replayed, tolerance).fault:
            difference, result.tipped = replace(difference, fault=""), result.tipped + 1
    if difference.fault:
        result.faults.append(f"In {which}, {difference.fault}")
    if difference.values:
        result.answered.append(sample)
    elif not difference.fault:
        cause = f"is refused by both: {answer}" if isinstance(answer, EngineError) else ""
        result.skipped.append(f"The {which} {cause or 'gives no values, or only NaN.'}")


def _row(name: str, result: _Result, ours: Model, theirs: Model, seconds: float) -> Sequence[str]:
    verdict = "DIFFERENT" if result.faults else "same" if result.answered else "NOT COMPARED"
    if not result.answered:
        return name, "0", "-", "-", "-", "-", verdict
    sample = result.answered[0]
    durations: dict[Model, list[float]] = {theirs: [], ours: []}
    for model in [*durations] * _TIMING_ROUNDS:
        durations[model] += time_calls(partial(_answer, model, sample), seconds / _TIMING_ROUNDS)
    before, after = map(statistics.median, durations.values())
    return (
        name,
        f"{len(result.answered)} {sample.source}",
        f"{result.largest:.1e}" if result.largest else "0",
        milliseconds(before),
        milliseconds(after),
        f"{before / after:.2f}x",
        verdict,
    )


def _conclude(results: dict[str, _Result], tolerance: Tolerance) -> bool:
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
    compared = sum(len(result.answered) for result in results.values())
    within = f"rtol={tolerance.relative:g}"
    within += "" if tolerance.absolute is None else f" and atol={tolerance.absolute:g}"
    if compared:
        say("", "Times are medians for the first request, called in this process with no server.")
    if faults := sum(len(result.faults) for result in results.values()):
        say("", f"FAILED: {counted(faults, 'answer')} differed from TensorFlow's, with {within}.")
        say("Some models magnify rounding. If these sizes are harmless, raise --atol or --rtol.")
    elif not compared:
        say("", "FAILED: nothing could be compared. Give real requests with --requests=FILE.")
    else:
        unchecked = [name for name, result in results.items() if not result.answered]
        say("", f"PASSED: {counted(compared, 'answer')} matched TensorFlow's, within {within}.")
        if unchecked:
            say(f"This says nothing of {', '.join(unchecked)}.")
    return compared > 0 and not faults
