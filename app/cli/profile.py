"""`savedserve profile`: where a model's time goes, and what batching gains."""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from app.cli.arguments import exit_code, new_parser, not_negative, options_of
from app.cli.samples import REQUESTS_HELP, recorded_samples
from app.cli.terminal import commonest, counted, milliseconds, say, table, with_progress
from app.cli.timing import time_calls
from app.protocols.tfserving.recorded import Sample
from engine import EngineError, InvalidInput, Model, Signature, load
from engine.backends.cpu.profiler import time_kernels
from engine.compile.breakdown import StepTime, time_steps
from engine.compile.sample_inputs import find_recipe
from engine.limits import check_allocation
from engine.runtime.model import DEFAULT_SIGNATURE
from engine.runtime.signature import Tensors

_LINES = 15  # of a table of steps or kernels
_MAX_PROFILED_CALLS = 20  # ONNX Runtime keeps every event in memory, and drops those past a limit
_SLOW_CALL_SECONDS = 2.0  # no larger batch is tried after this


def main(arguments: list[str]) -> int:
    parser = new_parser("profile", "Time a model by step, by back end and by batch size.")
    parser.add_argument("--requests", metavar="FILE", type=Path, help=REQUESTS_HELP)
    parser.add_argument(
        "--signature", default="", help=f"(default: {DEFAULT_SIGNATURE}, or the first)"
    )
    parser.add_argument(
        "--batch_sizes",
        type=_sizes,
        default="1,2,4,8,16,32,64",
        help="Rows per call to time. (default: %(default)s)",
    )
    parser.add_argument(
        "--seconds",
        type=not_negative,
        default=0.5,
        help="How long to time each. (default: %(default)s)",
    )
    return exit_code(_profile, parser.parse_args(arguments))


def _sizes(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) for part in parts):
        raise argparse.ArgumentTypeError(f"must be positive integers and commas, not {text!r}")
    return sorted(set(map(int, parts)))


def _profile(arguments: argparse.Namespace) -> bool:
    load_model = partial(load, arguments.directory, options_of(arguments))
    model = load_model()
    sample = _sample(model, arguments.requests, arguments.signature)
    signature = model.signatures[sample.signature]
    durations = time_calls(partial(signature.run, sample.inputs), arguments.seconds)
    shapes = ", ".join(f"{alias} {list(array.shape)}" for alias, array in sample.inputs.items())
    say(
        f"{arguments.directory}, signature {signature.name}",
        f"Request: {sample.source}; {shapes or 'no inputs'}",
        f"One call takes {milliseconds(statistics.median(durations))} ms, without the server.",
    )
    if signature.plan and signature.admits(sample.inputs):
        steps = time_steps(signature.plan, sample.inputs, len(durations))
        _print_steps(steps)
        if any("cpu" in (step.backend, *step.inner_backends) for step in steps):
            _print_kernels(load_model, sample, min(len(durations), _MAX_PROFILED_CALLS))
    elif signature.plan:
        say("Its shapes are not those that the signature declares, so it runs on NumPy alone.")
    _print_batches(signature, sample.inputs, arguments.batch_sizes, arguments.seconds)
    return True


def _sample(model: Model, file: Path | None, name: str) -> Sample:
    recorded = recorded_samples(model, file, name)
    if not name and file:
        return recorded[0]
    usual = min(model.signatures, key=lambda key: key != DEFAULT_SIGNATURE, default="")
    signature = model.signature(name or usual)
    for sample in recorded:
        if sample.signature == signature.name:
            return sample
    if file:
        raise InvalidInput(f"{file} has no request for signature {signature.name!r}.")
    try:
        return Sample(signature.name, find_recipe(signature).inputs(rows=1), "made-up", 1)
    except InvalidInput as error:
        raise InvalidInput(f"{error} Give a real request with --requests=FILE.") from error


def _print_shares(
    title: str, headings: Sequence[str], items: list[tuple[float, list[str]]]
) -> None:
    """Each item is a time and the cells that describe it. The longest come first."""
    items = sorted(items, key=lambda item: -item[0])
    total, rest = sum(seconds for seconds, _ in items) or 1.0, items[_LINES:]
    if rest:
        cells = [f"{len(rest)} more", *[""] * (len(headings) - 1)]
        items[_LINES:] = [(sum(seconds for seconds, _ in rest), cells)]
    rows = [[milliseconds(seconds), f"{seconds / total:.0%}", *cells] for seconds, cells in items]
    say("", title, table([["ms", "Share", *headings], *rows], ">>" + "<" * len(headings)))


def _print_steps(steps: Sequence[StepTime]) -> None:
    def backend(step: StepTime) -> str:
        inner = " and ".join(step.inner_backends)
        return f"control flow on {inner}" if inner else step.backend

    by_backend = defaultdict(list)
    for step in steps:
        by_backend[backend(step)].append(step.seconds)
    totals = [(sum(times), [name, str(len(times))]) for name, times in by_backend.items()]
    _print_shares("By back end", ["Back end", "Steps"], totals)
    each = [
        (step.seconds, [str(number), backend(step), _work(step)])
        for number, step in enumerate(steps, 1)
    ]
    _print_shares("By step", ["Step", "Back end", "Work"], each)


def _work(step: StepTime) -> str:
    if step.ops.total() == 1:
        return f"{next(iter(step.ops))} at {step.name}"
    return f"{counted(step.ops.total(), 'op')}: {commonest(step.ops, 4)}"


def _print_kernels(load_model: Callable[[], Model], sample: Sample, calls: int) -> None:
    def load_and_run() -> None:
        signature = load_model().signatures[sample.signature]
        for _ in with_progress(range(calls), "Kernels"):
            signature.run(sample.inputs)

    if not (kernels := time_kernels(load_and_run)):
        return  # the host back end ran these small regions
    _print_shares(
        "Inside the cpu back end (ONNX Runtime's profiler adds a few microseconds to each run)",
        ["Kernel", "Runs"],
        [(k.seconds / calls, [k.kernel, f"{k.runs / calls:.0f}"]) for k in kernels],
    )


def _print_batches(
    signature: Signature, inputs: Tensors, sizes: Sequence[int], seconds: float
) -> None:
    counts = {array.shape[:1] for array in inputs.values()}
    free = all(not spec.shape or spec.shape[0] is None for spec in signature.inputs.values())
    if not free or len(counts) != 1 or counts & {(), (0,)}:
        say("", "Batch sizes are not timed: the inputs do not share a first axis of any size.")
        return
    rows: list[Sequence[object]] = [("Rows", "Median ms", "99% ms", "Rows per second", "Calls")]
    notes: list[str] = []
    for size in with_progress(sizes, "Batch sizes"):
        if notes:
            continue
        try:
            batch = {
                alias: np.resize(array, check_allocation((size, *array.shape[1:]), array.dtype))
                for alias, array in inputs.items()
            }
            durations = time_calls(partial(signature.run, batch), seconds)
        except EngineError as error:
            notes.append(f"A batch of {size} is refused: {error}")
            continue
        median, tail = np.percentile(durations, [50, 99])
        rate = size * len(durations) / sum(durations)
        rows.append(
            (size, milliseconds(median), milliseconds(tail), f"{rate:,.1f}", len(durations))
        )
        if median > _SLOW_CALL_SECONDS and size != sizes[-1]:
            notes.append("Larger batches would take too long.")
    if signature.unbatchable_reason:
        notes.append(f"The server does not join these requests: {signature.unbatchable_reason}")
    say("", "By batch size, one call at a time", table(rows, ">>>>>"), *notes)
