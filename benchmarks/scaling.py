"""Measure what keeps one process from using many cores, on the models of make_models.py.

Usage: scaling.py MODELS_DIR [NAME ...]

Needs two cores, h2load, taskset and py-spy. Under 32 gRPC clients it gives the CPU time of a
request, the shares of it that hold the GIL and that the event loop's thread takes, and one server
on two cores beside two servers on one each.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compare import CLIENTS, REQUEST_ROWS, Load, Server, loads, rest_body, sample_rows, serve, take

SECONDS, ROUNDS, SAMPLES_PER_SECOND = 4, 5, 200


def cpu_seconds(server: Server) -> tuple[float, float]:
    """Of the process, and of its first thread."""
    (loop,) = (thread for thread in server.process.threads() if thread.id == server.process.pid)
    return sum(server.process.cpu_times()[:2]), loop.user_time + loop.system_time


def gil_share_of_the_clock(server: Server) -> float:
    with tempfile.NamedTemporaryFile("r") as out:
        options = f"--gil --nonblocking -f raw -r {SAMPLES_PER_SECOND} -d {SECONDS}".split()
        command = ["py-spy", "record", *options, "-o", out.name, "-p", str(server.process.pid)]
        report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    held, _, torn = report.partition("Samples:")[2].split()[:3]  # a torn stack was running too
    return (int(held) + int(torn)) / (SECONDS * SAMPLES_PER_SECOND)


def shares(server: Server, load: Load, pool: ThreadPoolExecutor) -> str:
    count = int(load.throughput(1) * (SECONDS + 2))
    before, started = cpu_seconds(server), time.perf_counter()
    running = pool.submit(load.run, CLIENTS, count)
    time.sleep(0.3)
    held = gil_share_of_the_clock(server)
    running.result()
    total, loop = (now - then for now, then in zip(cpu_seconds(server), before, strict=True))
    gil = held * (time.perf_counter() - started)
    return f"{total / count * 1e3:.3f} ms of CPU, GIL {gil / total:.1%}, loop {loop / total:.1%}"


def measure(model: Path) -> str:
    rows = take(sample_rows(model), 0, REQUEST_ROWS.get(model.name, 1))
    first, second = sorted(os.sched_getaffinity(0))[:2]

    def pinned(cpus: object) -> list[str]:
        return ["taskset", "-c", str(cpus), "savedserve", "serve"]

    with (
        serve(pinned(f"{first},{second}"), model, rest_body(rows)) as whole,
        serve(pinned(first), model, rest_body(rows)) as left,
        serve(pinned(second), model, rest_body(rows)) as right,
        ThreadPoolExecutor(2) as pool,
    ):
        one, *halves = (loads(each, model.name, rows)["grpc"] for each in (whole, left, right))
        ratios = [
            one.throughput(SECONDS) / sum(pool.map(Load.throughput, halves, [SECONDS] * 2))
            for _ in range(ROUNDS)
        ]
        return f"{shares(whole, one, pool)}; {statistics.median(ratios):.0%} of two servers"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*")
    args = parser.parse_args()
    for name in args.names or sorted(path.name for path in args.models.iterdir()):
        print(f"{name}: {measure(args.models / name)}", flush=True)
