"""Measure a server with many more models than its memory budget holds.

Usage: many_models.py [--models 1000] [--resident 100] [--source BASE_PATH --request JSON_FILE]

Every model is a link to the same version, which the server compiles, caches and counts for each as
if they differed. Needs Linux, numpy, psutil and uvloop. Requests go one at a time over REST, on
loopback. Flags after `--` are passed to the server.
"""

import argparse
import asyncio
import json
import re
import shlex
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

import numpy as np
import psutil
import uvloop
from operations_harness import Reply, Server, serve

DIGITS = Path(__file__).parents[1] / "models" / "digits"
ONE_DIGIT = json.dumps({"instances": [[0.0] * 64]}).encode()
SETTLE_SECONDS = 3  # memory is returned, and spare threads end, a moment after the last load
WARM_ROUNDS = 10
Figure = tuple[str, float]


async def samples(server: Server, name: str = r"\w+") -> list[float]:
    text = (await server.send("/metrics")).body.decode()
    return list(map(float, re.findall(rf"^{name}(?:{{.*}})? (\S+)$", text, re.MULTILINE)))


async def at_rest(server: Server, moment: str) -> list[Figure]:
    await asyncio.sleep(SETTLE_SECONDS)
    processes = [server.process, *server.process.children(recursive=True)]
    memory = sum(each.memory_full_info().pss for each in processes)
    return [
        (f"{moment}: models in memory", len(await samples(server, "savedserve_model_bytes"))),
        (f"{moment}: memory of all processes (PSS), MB", memory / 1e6),
        (f"{moment}: threads", sum(map(psutil.Process.num_threads, processes))),
        (f"{moment}: open files", sum(map(psutil.Process.num_fds, processes))),
        (f"{moment}: metric series", len(await samples(server))),
    ]


def latencies(kind: str, replies: Iterable[Reply]) -> list[Figure]:
    times = [reply.milliseconds for reply in replies]
    return [(f"{kind}: p{rank}, ms", float(np.percentile(times, rank))) for rank in (50, 99)]


async def measure(options: argparse.Namespace) -> AsyncIterator[list[Figure]]:
    body = options.request.read_bytes() if options.request else ONE_DIGIT
    async with serve(options.command, {"one": options.source}, *options.flags) as server:
        (size,) = await samples(server, "savedserve_model_bytes")
    budget = int(size * (options.resident + 0.5))  # sizes differ a little, with their paths
    yield [("One model, MB", size / 1e6), ("Budget, MB", budget / 1e6)]

    names = [f"m{number:05}" for number in range(options.models)]
    flags = "--load_on_demand", f"--max_model_memory_bytes={budget}", *options.flags
    async with serve(options.command, dict.fromkeys(names, options.source), *flags) as server:

        async def call_each(names: list[str]) -> list[Reply]:
            return [await server.predict(name, body) for name in names]

        yield [("Start, s", server.start_seconds), *await at_rest(server, "At the start")]
        yield latencies("Cold, compiled", await call_each(names))
        yield await at_rest(server, "After one round")
        # In the same order, each has been evicted by the time that its turn comes.
        yield latencies("Cold, from the cache", await call_each(names))
        yield latencies("Warm", await call_each(names[-options.resident :] * WARM_ROUNDS))
        beside: list[Reply] = []
        churn = asyncio.create_task(call_each(names[:-1]))
        while not churn.done():
            beside += await call_each(names[-1:])
            await asyncio.sleep(0.002)
        await churn
        yield latencies("Warm, while others load", beside)
        yield await at_rest(server, "After three rounds")
        yield [("Evictions", sum(await samples(server, "savedserve_evictions_total")))]


async def report(options: argparse.Namespace) -> None:
    print(f"| {'Figure':<56} | {'Value':>9} |\n|{'-' * 58}|{'-' * 10}:|")
    async for figures in measure(options):
        for name, value in figures:
            print(f"| {name:<56} | {round(value, 2):>9g} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", type=int, default=1000)
    parser.add_argument("--resident", type=int, default=100, help="how many the budget holds")
    parser.add_argument("--source", type=Path, default=DIGITS, help="a base path with a version 1")
    parser.add_argument("--request", type=Path, help="the body of a REST predict request for it")
    parser.add_argument("--command", type=shlex.split, default="savedserve serve")
    parser.add_argument("flags", nargs="*", help="for the server, after --")
    options = parser.parse_args()
    if not 1 < options.resident < options.models:
        parser.error("--resident must be above 1 and below --models")
    uvloop.run(report(options))


if __name__ == "__main__":
    main()
