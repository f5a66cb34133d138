"""`savedserve verify --precision=...`: what does a lower precision cost, and what does it gain?"""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from app.cli.checks import load_whole
from app.cli.samples import recorded_samples
from app.cli.terminal import counted, milliseconds, say, size_text, table, with_progress
from app.cli.verdicts import median_seconds
from app.protocols.tfserving.recorded import Sample
from engine import Model, Options, Signature
from engine.compile.precision.examples import digest, examples_of
from engine.compile.precision.measure import TOLERANCES, measure
from engine.runtime.options import Recorded
from engine.runtime.precision import OutputError

_HEADINGS = ("Output", "Kind", "Error", "Tolerance", "Top class agrees", "Least cosine", "Result")


def verify_precision(
    directory: Path, options: Options, file: Path | None, only: str, seconds: float
) -> bool:
    exact = load_whole(directory, replace(options, precision="float32"))
    names = [exact.signature(only).name] if only else list(exact.signatures)
    calibration = Path(options.calibration_file) if options.calibration_file else None
    samples = recorded_samples(exact, file or calibration, only)
    lower = load_whole(directory, options)
    if file and not calibration and not _is_checked(lower, samples):
        options = replace(options, calibration_file=str(file), read_requests=_reader(samples))
        lower = load_whole(directory, options)

    say(str(directory))
    verdicts = {
        name: _compare(name, exact, lower, samples, options, seconds)
        for name in ([name for name in names if any(s.signature == name for s in samples)] or names)
    }
    if before := exact.artifact.nbytes:
        after = lower.artifact.nbytes
        say("", f"Weights take {size_text(after)}, {after / before:.0%} of float32's.")
    if failed := [name for name, passed in verdicts.items() if not passed]:
        say("", f"FAILED: {options.precision} is not shown to suit {', '.join(failed)}.")
        return False
    source = options.calibration_file or "the warm-up records"
    say("", f"PASSED: {options.precision}, calibrated on {source}, is within the tolerance.")
    if unchecked := [name for name in names if name not in verdicts]:
        say(f"This says nothing of {', '.join(unchecked)}.")
    return True


def _is_checked(model: Model, samples: Sequence[Sample]) -> bool:
    """Whether the load had examples for any signature that these requests are for."""
    reports = (model.signatures[sample.signature].precision for sample in samples)
    return any(each and each.checked for each in reports)


def _reader(samples: Sequence[Sample]) -> Callable[[Path, str], list[Recorded]]:
    """As they were read already, where `--signature` stood in for a missing name."""
    recorded = [(s.signature, partial(Signature.converted, inputs=s.inputs)) for s in samples]
    return lambda *_: list(recorded)


def _compare(
    name: str,
    exact: Model,
    lower: Model,
    samples: Sequence[Sample],
    options: Options,
    seconds: float,
) -> bool:
    signature = lower.signatures[name]
    precision = signature.precision
    assert precision
    summary = f"Signature {name} runs in {precision}"
    say("", textwrap.fill(summary, 100, break_long_words=False, break_on_hyphens=False))
    if precision.reason:
        return False
    own = [sample for sample in samples if sample.signature == name]
    examples = {
        digest(inputs): replace(sample, inputs=inputs, outputs=())
        for sample in own
        for inputs in examples_of(signature, sample.inputs)
    }
    unseen = [example for key, example in examples.items() if key not in precision.calibrated]
    answers = [(s.answer(lower), s.answer(exact)) for s in with_progress(unseen, "Comparing")]
    pairs = [(got, wanted) for got, wanted in answers if isinstance(wanted, dict)]
    if not pairs:
        say("  There is no other request to compare on. Give some with --requests=FILE.")
        return False
    errors = {}
    for alias, kind in precision.kinds.items():
        errors[alias] = measure(
            [got[alias] if isinstance(got, dict) else None for got, _ in pairs],
            [wanted[alias] for _, wanted in pairs],
            kind,
            options.precision_tolerance or TOLERANCES[options.precision][kind],
        )
    say("", f"  Against float32, on {counted(len(pairs), 'example')} not calibrated on:")
    say(textwrap.indent(table([_HEADINGS, *map(_row, errors, errors.values())], "<<>>>><"), "  "))
    timed = next((sample for sample in own if isinstance(sample.answer(exact), dict)), unseen[0])
    before, after = median_seconds(
        (partial(timed.answer, exact), partial(timed.answer, lower)), seconds
    )
    say(
        "",
        f"  Speed-up: {before / after:.2f}x. Request {timed.number} takes "
        f"{milliseconds(after)} ms, and {milliseconds(before)} ms in float32.",
    )
    return all(each.error <= each.tolerance for each in errors.values())


def _row(alias: str, found: OutputError) -> Sequence[str]:
    return (
        alias,
        found.kind,
        f"{found.error:.2g}",
        f"{found.tolerance:g}",
        "-" if found.top_class is None else f"{found.top_class:.1%}",
        "-" if found.least_cosine is None else f"{found.least_cosine:.5f}",
        "within" if found.error <= found.tolerance else "OUTSIDE",
    )
