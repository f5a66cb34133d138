"""Measure how the server bears swaps, loads, overload and size, on the models of make_models.py.

Usage: operations.py MODELS_DIR [swaps|loading|peaks|overload|size ...] [--command COMMAND]

Needs Linux, numpy, psutil and uvloop. Requests go over REST, on loopback, and the clients share the
machine with the server. The exit status is 1 if a figure misses its target.
"""

import argparse
import asyncio
import re
import resource
import shlex
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import uvloop
from operations_harness import Reply, Server, request_body, serve, steady_load

SETTLE_SECONDS = 2  # memory is returned a moment after an unload
LIGHT_LOAD = 200  # requests a second
OVERLOAD = 5


class Figure(NamedTuple):
    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    def verdict(self) -> str:
        if self.at_least is not None:
            return f">= {self.at_least:g}: {'met' if self.value >= self.at_least else 'MISSED'}"
        if self.at_most is not None:
            return f"<= {self.at_most:.3g}: {'met' if self.value <= self.at_most else 'MISSED'}"
        return ""


def percentile(replies: list[Reply], rank: float) -> float:
    return float(np.percentile([reply.milliseconds for reply in replies], rank))


async def swaps(options: argparse.Namespace) -> AsyncIterator[Figure]:
    name, poll = options.swapped, "--file_system_poll_wait_seconds=0.1"
    source, readings = options.models / name, []
    async with (
        serve(options.command, {name: source}, poll) as server,
        steady_load(server, name, request_body(source, 1), 5),  # any failure ends the run
    ):
        for swap in range(1, options.swaps + 1):
            await server.roll_out(name, 1 + swap, source)
            if swap in (1, options.swaps):
                await asyncio.sleep(SETTLE_SECONDS)
                readings.append(server.megabytes())
    yield Figure(f"{name}: memory after 1 swap, MB", readings[0])
    yield Figure(f"{name}: memory after {options.swaps} swaps, MB", readings[-1])
    yield Figure(f"{name}: growth, %", 100 * (readings[-1] / readings[0] - 1), at_most=10)


async def loading(options: argparse.Namespace) -> AsyncIterator[Figure]:
    mlp, poll = options.models / "mlp", "--file_system_poll_wait_seconds=0.1"
    async with (
        serve(options.command, {"mlp": mlp}, poll) as server,
        steady_load(server, "mlp", request_body(mlp, 1), LIGHT_LOAD) as replies,
    ):
        await asyncio.sleep(SETTLE_SECONDS)
        replies.clear()
        await asyncio.sleep(options.seconds)
        began, spans = time.perf_counter(), []
        for version in (1, 2, 3):
            started = time.perf_counter()
            await server.roll_out("resnet50", version, options.models / "resnet50")
            spans.append((started, time.perf_counter()))
            await asyncio.sleep(SETTLE_SECONDS)
    quiet = percentile([reply for reply in replies if reply.sent < began], 99)
    during = [reply for reply in replies if any(a <= reply.sent <= b for a, b in spans)]
    yield Figure("resnet50: time to load, s", float(np.mean([b - a for a, b in spans])))
    yield Figure("mlp: quiet p99, ms", quiet)
    limit = max(3 * quiet, 10)
    yield Figure("mlp: p99 while resnet50 loads, ms", percentile(during, 99), at_most=limit)
    worst = percentile([reply for reply in replies if reply.sent >= began], 100)
    yield Figure("mlp: slowest, with the clean-up after loads, ms", worst)


def machine_megabytes() -> float:
    """What cannot be reclaimed. It includes child processes, and files that are memory."""
    found = re.findall(r"^(?:AnonPages|Shmem): *(\d+)", Path("/proc/meminfo").read_text(), re.M)
    return sum(map(int, found)) * 1024 / 1e6


async def peaks(options: argparse.Namespace) -> AsyncIterator[Figure]:
    """Needs a quiet machine. What a tiny model's load takes is not counted against the others."""
    poll, fixed = "--file_system_poll_wait_seconds=0.1", 0.0
    for name in ("mlp", "ranker", "encoder", "candidates", "resnet50"):
        async with serve(options.command, {"first": options.models / "mlp"}, poll) as server:
            await asyncio.sleep(SETTLE_SECONDS)
            before = peak = machine_megabytes()
            load = asyncio.create_task(server.roll_out(name, 1, options.models / name))
            while not (await asyncio.wait([load], timeout=0.005))[0]:
                peak = max(peak, machine_megabytes())
            load.result()
        if not fixed:
            yield Figure("a load's own processes, MB", fixed := peak - before)
            continue
        stored = sum(file.stat().st_size for file in (options.models / name / "1").rglob("*")) / 1e6
        times = (peak - before - fixed) / stored
        yield Figure(f"{name}: a load's peak, times its {stored:.0f} MB", times, at_most=2.5)


async def overload(options: argparse.Namespace) -> AsyncIterator[Figure]:
    """On a model slow enough that the client can offer five times as much, and costs little."""
    source, seconds = options.models / "encoder", options.seconds
    body = request_body(source, 1)

    def per_second(replies: list[Reply], start: float, stop: float) -> float:
        """From one batch's end to another's, since answers come in bursts."""
        times = sorted(r.received for r in replies if r.status == 200 and start < r.received < stop)
        ends = [i for i in range(len(times) - 1) if times[i + 1] - times[i] > 0.005]
        if len(ends) < 2:
            return len(times) / (stop - start)
        return (ends[-1] - ends[0]) / (times[ends[-1]] - times[ends[0]])

    async def peak_of(server: Server) -> float:
        async def client() -> None:
            while time.perf_counter() < start + seconds:
                answered.append(await server.predict("encoder", body))

        answered: list[Reply] = []
        start = time.perf_counter() + SETTLE_SECONDS
        await asyncio.gather(*(client() for _ in range(32)))
        return per_second(answered, start, start + seconds)

    async with serve(options.command, {"encoder": source}) as server:
        peak, usual = await peak_of(server), server.peak_megabytes()
        async with steady_load(server, "encoder", body, OVERLOAD * peak, may_refuse=True) as flood:
            await asyncio.sleep(2 * seconds)  # the queue fills
            start, filling = time.perf_counter(), server.peak_megabytes()
            await asyncio.sleep(2 * seconds)
            stop, full = time.perf_counter(), server.peak_megabytes()
            probe = await server.send("/health/ready")
    refused = [reply for reply in flood if reply.status == 503]
    yield Figure("encoder: peak with 32 clients, per s", peak)
    kept = 100 * per_second(flood, start, stop) / peak
    yield Figure(f"encoder: successes at {OVERLOAD}x that load, % of peak", kept, at_least=90)
    yield Figure("encoder: refused with 503", len(refused))
    yield Figure("encoder: timed out with 504", sum(reply.status == 504 for reply in flood))
    if refused:
        yield Figure("encoder: median time to refuse, ms", percentile(refused, 50))
    yield Figure("encoder: readiness probe meanwhile, ms", probe.milliseconds)
    yield Figure("encoder: most memory with 32 clients, MB", usual)
    yield Figure("encoder: most memory in the overload's first half, MB", filling)
    yield Figure("encoder: most memory in its second half, MB", full)

    # Here it is the deadline, not the queue's size, that ends a request's wait.
    deadline = "--rest_api_timeout_in_ms=2000"
    async with serve(options.command, {"encoder": source}, deadline) as server:
        peak = await peak_of(server)  # again, for a shared machine's speed drifts
        async with steady_load(server, "encoder", body, OVERLOAD * peak, may_refuse=True) as flood:
            start = time.perf_counter() + 4
            await asyncio.sleep(4 + seconds)
    kept = 100 * per_second(flood, start, start + seconds) / peak
    yield Figure("encoder: successes with a 2 s deadline, % of peak", kept, at_least=90)


async def size(options: argparse.Namespace) -> AsyncIterator[Figure]:
    for name, usual in (("mlp", 32), ("mobilenet_v2", 1)):
        async with serve(options.command, {name: options.models / name}) as server:
            await asyncio.sleep(SETTLE_SECONDS)
            for rows in (usual, 10 * usual):
                body = request_body(options.models / name, rows)
                server.peak_megabytes()
                replies = [await server.predict(name, body) for _ in range(15)]
                case = f"{name}: batch of {rows} ({len(body) / 1e6:.2f} MB)"
                yield Figure(f"{case}, median ms", percentile(replies, 50))
                yield Figure(f"{case}, peak memory, MB", server.peak_megabytes())

    mlp = options.models / "mlp"
    body = request_body(mlp, 1)
    for count in sorted({1, max(options.many // 10, 1), options.many}):
        models = {f"mlp{number}": mlp for number in range(count)}
        async with serve(options.command, models) as server:
            await asyncio.sleep(SETTLE_SECONDS)
            server.process.cpu_percent()
            await asyncio.sleep(options.seconds / 2)
            idle = server.process.cpu_percent()
            replies = [await server.predict(f"mlp{turn % count}", body) for turn in range(1000)]
            yield Figure(f"{count} x mlp: start-up, s", server.start_seconds)
            yield Figure(f"{count} x mlp: memory, MB", server.megabytes())
            yield Figure(f"{count} x mlp: idle, % of a core", idle)
            yield Figure(f"{count} x mlp: median request, ms", percentile(replies, 50))


MEASUREMENTS = {each.__name__: each for each in (swaps, loading, peaks, overload, size)}


async def report(options: argparse.Namespace) -> int:
    verdicts = []
    print(
        f"| {'Figure':<56} | {'Value':>9} | {'Target':<15} |\n|{'-' * 58}|{'-' * 10}:|{'-' * 17}|"
    )
    for name in options.names or MEASUREMENTS:
        async for figure in MEASUREMENTS[name](options):
            verdicts.append(verdict := figure.verdict())
            print(f"| {figure.name:<56} | {figure.value:>9.2f} | {verdict:<15} |", flush=True)
    return any("MISSED" in verdict for verdict in verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(MEASUREMENTS)}; default: all")
    parser.add_argument("--command", type=shlex.split, default="savedserve serve")
    parser.add_argument("--seconds", type=float, default=10, help="length of one measurement")
    parser.add_argument("--swaps", type=int, default=50)
    parser.add_argument("--swapped", default="ranker", help="the model that is swapped")
    parser.add_argument("--many", type=int, default=100, help="models served at once")
    options = parser.parse_args()
    if unknown := set(options.names) - MEASUREMENTS.keys():
        parser.error(f"there is no measurement {unknown.pop()!r}")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)  # each waiting request has a connection
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    sys.exit(uvloop.run(report(options)))


if __name__ == "__main__":
    main()
