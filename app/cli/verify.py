"""`savedserve verify`: does this model answer here as it does on TensorFlow, and how fast?"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from app.cli.arguments import exit_code, new_parser, not_negative, options_of, version_directory
from app.cli.samples import REQUESTS_HELP, made_up_requests, recorded_samples
from app.cli.terminal import say, with_progress
from app.cli.verdicts import Result, conclude, timed_table
from app.cli.verify_precision import verify_precision
from app.cli.verify_versions import verify_versions
from app.protocols.tfserving.recorded import Sample
from engine import InvalidInput, Model, Options, load
from engine.compile.comparison import compare
from engine.compile.quantiser_replay import QuantiserReplay, has_quantisers
from engine.compile.sample_inputs import find_recipe
from engine.frontends import tflite
from engine.runtime.precision import LOWER_PRECISIONS
from engine.runtime.tolerance import DEFAULT_TOLERANCE, Tolerance

_ADVICE = "Some models magnify rounding. If these sizes are harmless, raise --atol or --rtol."


def main(arguments: list[str]) -> int:
    parser = new_parser(
        "verify",
        "Run the same requests on TensorFlow and on savedserve, or on two versions, and compare. "
        "With --precision=bfloat16 or int8, compare that with float32, which needs no TensorFlow. "
        "Exits 1 if an answer differs, or if none could be compared. TensorFlow does not confine "
        "the model.",
    )
    parser.add_argument(
        "other",
        metavar="OTHER",
        nargs="?",
        type=version_directory,
        help="A second version, B, to compare with the first, A. This needs no TensorFlow.",
    )
    parser.add_argument("--requests", metavar="FILE", type=Path, help=REQUESTS_HELP)
    parser.add_argument("--signature", default="", help="Check this signature alone.")
    for flag, default, meaning in (
        ("rtol", DEFAULT_TOLERANCE.relative, "Floats may differ by atol + rtol * |reference|."),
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
    parsed = parser.parse_intermixed_args(arguments)
    if "runtime" in parsed and not parsed.other:
        parser.error("--runtime is for two versions. One version runs on both runtimes")
    return exit_code(_verify, parsed)


def _verify(arguments: argparse.Namespace) -> bool:
    options, tolerance = options_of(arguments), Tolerance(arguments.rtol, arguments.atol)
    if arguments.other:
        return verify_versions(
            (arguments.directory, arguments.other),
            *(options, tolerance, arguments.requests, arguments.signature, arguments.seconds),
        )
    if options.precision in LOWER_PRECISIONS:
        return verify_precision(
            arguments.directory, options, arguments.requests, arguments.signature, arguments.seconds
        )
    ours = load(arguments.directory, options)
    names = [ours.signature(arguments.signature).name] if arguments.signature else ours.signatures
    recorded = recorded_samples(ours, arguments.requests, arguments.signature)
    load_theirs = partial(load, arguments.directory, replace(options, runtime="tensorflow"))
    theirs = load_theirs()

    results = {name: Result() for name in names}
    samples = [sample for sample in recorded if sample.signature in results]
    for name in [name for name in names if all(s.signature != name for s in samples)]:
        try:
            if arguments.requests:
                raise InvalidInput(f"{arguments.requests.name} has no request for it.")
            recipe = find_recipe(ours.signatures[name], judge=theirs.signatures[name])
            samples += [request.sample(ours) for request in made_up_requests(name, recipe)]
        except InvalidInput as error:
            results[name].skipped.append(str(error))
    if any(signature.stateful for signature in theirs.signatures.values()):
        theirs = load_theirs()  # trying inputs on it may have changed its state
    replay = cache(partial(_replay, arguments.directory, options, tolerance))
    for sample in with_progress(samples, "Comparing"):
        _check(sample, ours, theirs, replay, tolerance, results[sample.signature])
    rows = timed_table(results, ("TensorFlow", "savedserve"), arguments.seconds)
    say(str(arguments.directory), "", rows)
    return conclude(results, tolerance, "TensorFlow", _ADVICE)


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
    result: Result,
) -> None:
    calls = partial(sample.answer, theirs), partial(sample.answer, ours)
    wanted, answer = (call() for call in calls)
    difference = compare(answer, wanted, tolerance)
    may_repeat = isinstance(answer, dict) and not ours.signatures[sample.signature].stateful
    if difference.fault and may_repeat and compare(sample.answer(theirs), wanted, tolerance).fault:
        which = f"{sample.source} request {sample.number}"
        result.skipped.append(f"TensorFlow's own answer to {which} changes from run to run.")
        return
    if difference.fault and may_repeat and isinstance(wanted, dict) and (again := replay()):
        replayed = again.answer(sample.signature, sample.inputs, sample.outputs)
        if not compare(answer, replayed, tolerance).fault:
            difference, result.tipped = replace(difference, fault=""), result.tipped + 1
    result.add(sample.source, sample.number, calls, answer, difference)
