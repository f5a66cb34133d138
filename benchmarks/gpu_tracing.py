"""Times a trace and its replay for other sizes, with no GPU: python -m benchmarks.gpu_tracing

Both hold the GIL. Neither figure includes the libraries' planning, or the upload of weights.
"""

import time
from collections.abc import Callable
from functools import partial
from statistics import median

from engine.backends.cuda.tracing import Tracer
from tests.gpu import dry_run
from tests.gpu.recordings import read

ROWS = range(5, 14)


def _milliseconds(make: Callable[[], object]) -> float:
    started = time.perf_counter()
    if make() is None:
        raise ValueError("The trace does not fit these sizes")
    return 1000 * (time.perf_counter() - started)


def main() -> None:
    print("| Model | Trace, ms | Replay, ms |\n|---|---|---|")
    for name, model in read("full_size").items():
        signature, stream = model.load("reference"), dry_run.stream()
        tracer = Tracer(dry_run.graph_of(signature), "float16")
        batches = [dry_run.blank_inputs(signature, rows) for rows in ROWS]
        with dry_run.planning():
            cells = [
                median(_milliseconds(partial(make, stream, inputs)) for inputs in batches)
                for make in (tracer.trace, partial(tracer.replayed, may_wait=True))
            ]
        print(f"| {name} | {cells[0]:.0f} | {cells[1]:.1f} |")


if __name__ == "__main__":
    main()
