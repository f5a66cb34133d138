"""Work stops when nobody waits for it, leaves room for other models, and stays within memory."""

import asyncio
import math
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

from engine import limits
from engine.backends.cpu.session import Session
from engine.errors import Cancelled, DeadlineExceeded, ResourceExhausted, Unavailable
from engine.serving.batching import SignatureScheduler, WorkerPool
from engine.system import cgroups, memory
from tests.support.oracle import engine_signature, floats, program, trace
from tests.support.scheduling import Doubler, answers, on_loop, send, signature

MIB = 1 << 20


def products(x):
    hidden = tf.tile(x, [64, 1])
    for _ in range(60):
        hidden = tf.tanh(hidden @ floats(512, 512))
    return hidden


def attention(x):
    steps = tf.reshape(x, [1, 1, -1, 8])
    return tf.nn.softmax(tf.matmul(steps, steps, transpose_b=True)) @ steps


def recurrent(x):
    return keras.layers.LSTM(512)(tf.reshape(x, [1, -1, 1]))


@pytest.mark.parametrize(
    ("function", "rows"), [(products, 2000), (attention, 20_000), (recurrent, 1500)]
)
def test_native_work_stops_when_it_is_cancelled(function, rows, native_build, monkeypatch):
    """Left to run, each would take from half a minute to an hour."""

    def build(x):
        x.set_shape([None, 512])
        return function(x)

    run = engine_signature(trace(program(build, floats(1, 512))), "cpu", lambda _: [None, 512])
    cancellation, inner = limits.Cancellation(), Session.run

    def run_then_cancel(session, inputs):
        threading.Timer(0.1, cancellation.request).start()
        return inner(session, inputs)

    monkeypatch.setattr(Session, "run", run_then_cancel)
    token = limits.cancellation.set(cancellation)
    try:
        with pytest.raises(Cancelled):
            run({"in000": np.ones((rows, 512), np.float32)})
    finally:
        limits.cancellation.reset(token)
    assert not run.placement.cpu_fallbacks


class Endless(Doubler):
    """Never finishes a batch that holds a 9."""

    def __call__(self, inputs, *_):
        while 9 in inputs[0]:
            self.entered.set()
            limits.check_deadline()
        return super().__call__(inputs)


@on_loop
async def test_an_abandoned_request_frees_its_worker_and_its_batch(monkeypatch):
    monkeypatch.setattr("engine.serving.batching.cost.CostModel.record", lambda *_: None)
    model, pool = Endless(), WorkerPool(1)
    scheduler = SignatureScheduler(signature(model), pool)
    first = send(scheduler, 9)
    await asyncio.to_thread(model.entered.wait)
    scheduler._costs(((), (1,))).max_rows = 8
    guilty, innocent = send(scheduler, 9), send(scheduler, 1)
    await asyncio.sleep(0)
    first.cancel()
    while first in asyncio.all_tasks() or scheduler._queue:
        await asyncio.sleep(0.01)
    guilty.cancel()
    assert await answers([innocent]) == [[2]]
    late = send(scheduler, 9, deadline=asyncio.get_running_loop().time() + 0.05)
    assert await answers([late, send(scheduler, 2)]) == [DeadlineExceeded, [4]]
    pool.close()


@on_loop
async def test_a_model_that_holds_every_worker_starves_no_other():
    slow, pool = Doubler(), WorkerPool(2)
    slow.gate.clear()
    slow_scheduler, fast_scheduler = (
        SignatureScheduler(signature(m, reason="alone"), pool) for m in (slow, Doubler())
    )
    held = [send(slow_scheduler, 1) for _ in range(4)]
    while len(slow.batches) < 2:
        await asyncio.sleep(0.01)
    assert await answers([send(fast_scheduler, row) for row in (1, 2)]) == [[2], [4]]
    assert len(slow.batches) == 2  # the spare thread is not for it
    slow.gate.set()
    await asyncio.gather(*held)
    pool.close()


def process_in(folder, groups, mounts, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "cgroup").write_text(groups)
    (folder / "mountinfo").write_text(mounts.format(folder))
    return folder


def test_a_parents_limit_binds_in_cgroup_v2(tmp_path):
    files = {
        "c g/pod/own/cpu.max": "max 100000",
        "c g/pod/cpu.max": "150000 100000",
        "c g/pod/own/memory.max": "max",
        "c g/pod/memory.max": "1000",
        "c g/pod/memory.current": "700",
        "c g/pod/memory.stat": "anon 500\nactive_file 50\ninactive_file 150\n",
        "c g/other/cpu.max": "1000 100000",
    }
    mounts = "30 1 0:26 / {}/c\\040g rw shared:4 - cgroup2 cgroup2 rw\n"
    process = process_in(tmp_path, "0::/pod/own\n", mounts, files)
    assert (cgroups.cpu_quota(process), cgroups.spare_memory(process)) == (1.5, 500)


def test_a_container_sees_its_own_group_as_the_root_in_cgroup_v1(tmp_path):
    files = {
        "cpu/cpu.cfs_quota_us": "300000",
        "cpu/cpu.cfs_period_us": "100000",
        "memory/memory.limit_in_bytes": str(2**63 - 4096),
    }
    mounts = (
        "3 1 0:3 /docker/a {0}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
        "4 1 0:4 /docker/a {0}/memory rw - cgroup cgroup rw,memory\n"
    )
    process = process_in(tmp_path, "2:cpu,cpuacct:/docker/a\n1:memory:/docker/a\n", mounts, files)
    assert (cgroups.cpu_quota(process), cgroups.spare_memory(process)) == (3, math.inf)


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_work_for_which_there_is_no_memory_is_refused(device, monkeypatch):
    outer = program(lambda x: tf.reduce_sum(tf.tile(x[None], [tf.size(x), 1])), floats(2))
    run = engine_signature(trace(outer), device, lambda _: [None])
    monkeypatch.setattr(cgroups, "spare_memory", lambda: 200 * MIB)
    run({"in000": floats(3000)})
    with pytest.raises(ResourceExhausted, match="MiB are left"):
        run({"in000": floats(8000)})
    with memory.reserved(150 * MIB), pytest.raises(Unavailable):
        run({"in000": floats(3000)})
