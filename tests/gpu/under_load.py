"""The real server under load, on loopback: python -m tests.gpu.under_load answers|processes"""

import json
import multiprocessing
import os
import socket
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import requests

from tests.gpu.fixtures import ON_REAL_GPU
from tests.gpu.recordings import read
from tests.support import serving

MODELS = read("models")
CLIENTS, REQUESTS = (32, 1200) if ON_REAL_GPU else (4, 24)
MANY_CORES = 8
_CONNECTIONS, _SECONDS = 16, 3 if ON_REAL_GPU else 0.2  # of each client process
_ON_STAND_IN = """
import runpy
from engine.backends.cuda import batches
from tests.gpu.stand_in import stand_in
batches.USUAL_ROWS = (1, 4)  # it is too slow for more
with stand_in(cudnn=True):
    runpy.run_module("app", run_name="__main__")
"""


def body(inputs):
    return json.dumps({"inputs": {alias: array.tolist() for alias, array in inputs.items()}})


def answers(repository):
    """Every answer is right, and once the programs are made, the GPU gives them all."""
    on_cpu = MODELS["transformer"].load("cpu")  # TensorFlow's answers are for one length

    def predict(number):
        name = list(MODELS)[number % len(MODELS)]
        model, chosen = MODELS[name], slice(number % 11, number % 11 + 1 + number % 5)
        is_cut = name == "transformer" and number % 4
        inputs = model.rows(np.s_[chosen, : -(number % 4)] if is_cut else chosen)
        reply = requests.post(f"{server.url}/v1/models/{name}:predict", body(inputs))
        assert reply.ok, reply.text
        wanted = on_cpu(inputs)["output"] if is_cut else model.outputs["output"][chosen]
        np.testing.assert_allclose(reply.json()["outputs"], wanted, 1e-2, 1e-2)

    def metrics():
        (reply := requests.get(f"{server.url}/metrics")).raise_for_status()
        return {line for line in reply.text.splitlines() if line.startswith("savedserve_gpu_")}

    def round_stays_on_the_gpu():
        before, started = metrics(), time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as threads:
            list(threads.map(predict, range(REQUESTS)))
        print(f"{REQUESTS} right answers in {time.perf_counter() - started:.1f} s")
        after = metrics()
        assert all('reason="preparing"' in line for line in after if "fallbacks" in line), after
        if any("fallbacks" in line for line in after - before):
            return False
        assert sum("calls_total" in line for line in after - before) == len(MODELS), after
        return True

    if not ON_REAL_GPU:
        serving.COMMAND = [sys.executable, "-c", _ON_STAND_IN]
    with serving.serve(f"--model_repository={repository}", "--device=cuda", wait=False) as server:
        try:
            serving.eventually(server.is_ready, 600)  # the caller has its own limit
            serving.eventually(round_stays_on_the_gpu, 600)
            print(*sorted(metrics()), sep="\n")
        finally:
            print(log := server.log())
    # A refused plan or a failed capture leaves the answers right, and only slow.
    assert not (warnings := [line for line in log.splitlines() if " WARNING " in line]), warnings


def count_replies(port, _):
    """Keeps one request open on each connection. Plain sockets leave the cores to the server."""
    data = body(MODELS["ranker"].rows(slice(1)))
    head = f"POST /v1/models/ranker:predict HTTP/1.1\r\nhost: a\r\ncontent-length: {len(data)}"
    request = f"{head}\r\n\r\n{data}".encode()
    lines = [socket.create_connection(("127.0.0.1", port), 30) for _ in range(_CONNECTIONS)]
    for line in lines:
        line.sendall(request)
    count, started = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < _SECONDS:
        for line in lines:
            reply = b""
            while not reply.rstrip().endswith(b"}"):
                reply += (received := line.recv(4096))
                assert received, "the server closed a connection"
            assert reply.startswith(b"HTTP/1.1 200"), reply
            line.sendall(request)
        count += len(lines)
    return count / seconds


def processes(repository):
    """A small ranker on the CPU, which the event loop limits."""
    cores, rates = len(os.sched_getaffinity(0)), {}
    if ON_REAL_GPU and cores < MANY_CORES:
        print(f"Not measured: that takes {MANY_CORES} cores, and there are {cores}.")
        return
    clients = min(max(cores // 4, 1), 8)
    flags = [f"--model_base_path={repository / 'ranker'}", "--model_name=ranker", "--device=cpu"]
    print(f"{cores} cores, {clients * _CONNECTIONS} connections\n")
    print("| Processes | Requests a second | Of one process's |\n|---|---|---|")
    with multiprocessing.get_context("spawn").Pool(clients) as pool:
        for count in (n for n in (1, 2, 4, 8) if n <= max(cores // 2, 2)):
            with serving.serve(*flags, f"--processes={count}") as server:
                load = partial(count_replies, server.rest_port)
                rates[count] = sum(pool.map(load, range(clients), chunksize=1))
            print(f"| {count} | {rates[count]:,.0f} | {rates[count] / rates[1]:.2f}x |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, model in MODELS.items():
            model.export(Path(folder, name, "1"))
        {"answers": answers, "processes": processes}[sys.argv[1]](Path(folder))
