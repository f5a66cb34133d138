"""`savedserve verify A B`: does version B answer as version A does?"""

import filecmp
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from app.cli.checks import load_whole
from app.cli.samples import made_up_requests
from app.cli.terminal import say, with_progress
from app.cli.verdicts import Result, conclude, timed_table
from app.protocols.tfserving.recorded import Request, read_requests
from app.protocols.tfserving.warmup import WARMUP_FILE
from engine import EngineError, InvalidInput, Model, Options
from engine.compile.comparison import Answer, compare
from engine.compile.sample_inputs import find_recipe
from engine.runtime.tolerance import Tolerance

_ADVICE = "A retrained model is meant to differ. To accept these sizes, raise --atol or --rtol."


def verify_versions(
    directories: tuple[Path, Path],
    options: Options,
    tolerance: Tolerance,
    file: Path | None,
    only: str,
    seconds: float,
) -> bool:
    old, new = (load_whole(directory, options) for directory in directories)
    if only and only not in new.signatures:
        old.signature(only)  # raises, with the names that there are
    results = {
        name: Result() for name in ([only] if only else {**old.signatures, **new.signatures})
    }
    requests = read_requests(file, only) if file else list(_warm_up_requests(directories, only))
    for name, result in results.items():
        if name not in new.signatures:
            result.faults.append(f"B cannot run it. {new.disabled.get(name, 'It has gone.')}")
        elif name not in old.signatures:
            result.skipped.append("Only B has it.")
        elif all(request.signature != name for request in requests):
            try:
                if file:
                    raise InvalidInput(f"{file.name} has no request for it.")
                requests += made_up_requests(name, find_recipe(old.signatures[name]))
            except InvalidInput as error:
                result.skipped.append(str(error))
    if not file and any(s.stateful or s.is_seeded for s in old.signatures.values()):
        old = load_whole(old.directory, options)  # trying inputs on it may have changed its state
    for request in with_progress(requests, "Comparing"):
        in_both = (request.signature in old.signatures) == (request.signature in new.signatures)
        if in_both and only in ("", request.signature):
            _check(request, old, new, tolerance, results.setdefault(request.signature, Result()))
    say(f"A: {old.directory}", f"B: {new.directory}", "", timed_table(results, ("A", "B"), seconds))
    return conclude(results, tolerance, "A", _ADVICE)


def _warm_up_requests(directories: tuple[Path, Path], default: str) -> Iterator[Request]:
    files = [path for directory in directories if (path := directory / WARMUP_FILE).exists()]
    if len(files) == 2 and filecmp.cmp(files[0], files[1], shallow=False):
        files.pop()
    number = 0
    for path in files:
        for request in read_requests(path, default, "warm-up") if path.stat().st_size else ():
            yield request._replace(number=(number := number + 1))


def _check(request: Request, old: Model, new: Model, tolerance: Tolerance, result: Result) -> None:
    calls = _call(request, old), _call(request, new)
    wanted, answer = (call() for call in calls)
    difference = compare(answer, wanted, tolerance, ("B", "A"))
    both_answer = isinstance(wanted, dict) and isinstance(answer, dict)
    if difference.fault and both_answer:
        signature = old.signatures[request.signature]
        # A second call would put A's state, or its seeded numbers, out of step with B's.
        may_repeat = not (signature.stateful or signature.is_seeded)
        if may_repeat and compare(calls[0](), wanted, tolerance).fault:
            which = f"{request.source} request {request.number}"
            result.skipped.append(f"A's own answer to {which} changes from run to run.")
            return
    result.add(request.source, request.number, calls, answer, difference)


def _call(request: Request, model: Model) -> "partial[Answer]":
    """Each version reads the request for itself, as a server would: JSON has no dtypes."""
    try:
        return partial(request.sample(model).answer, model)
    except EngineError as error:
        return partial(lambda refusal: refusal, error)
