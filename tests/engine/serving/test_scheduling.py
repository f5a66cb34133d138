"""Schedulers, queues and the pool, on a stand-in signature that records the batches it is given."""

import asyncio
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine import InvalidInput
from engine.errors import DeadlineExceeded, EngineError, Unavailable
from engine.serving.batching import (
    BatchingParameters,
    QueueLimits,
    SignatureScheduler,
    WorkerPool,
    concurrency,
)
from engine.serving.batching.adaptive_queue import AdaptiveQueue
from engine.serving.batching.cost import CostModel
from engine.serving.batching.expiry import Expiry
from engine.serving.batching.request import Request
from tests.support.scheduling import Doubler, answers, busy, on_loop, send, signature


@pytest.fixture
def pool():
    workers = WorkerPool(1)
    yield workers
    workers.close()


@pytest.fixture
def large_batches(monkeypatch):
    """Takes the clock out of the choice of batch size."""
    monkeypatch.setattr(CostModel, "record", lambda self, *_: setattr(self, "max_rows", 64))


@on_loop
async def test_waiting_requests_of_one_shape_are_joined(pool, large_batches):
    model = Doubler()
    scheduler = SignatureScheduler(signature(model), pool)
    async with busy(scheduler, model):
        requests = [send(scheduler, 1), send(scheduler, 2, width=3), send(scheduler, 3, 4)]
    assert await answers(requests) == [[2], [4], [6, 8]]
    assert model.batches == [[1, 3, 4], [2]]


@pytest.mark.parametrize(("reason", "batching"), [("rows mix", True), (None, False)])
@on_loop
async def test_requests_run_alone_unless_rows_are_proven_apart(
    pool, large_batches, reason, batching
):
    model = Doubler()
    scheduler = SignatureScheduler(signature(model, reason), pool, batching=batching)
    async with busy(scheduler, model):
        requests = [send(scheduler, 1), send(scheduler, 2)]
    assert await answers(requests) == [[2], [4]]
    assert model.batches == [[1], [2]]


SPLIT = {"enable_large_batch_splitting": True, "max_execution_batch_size": 4}


@pytest.mark.parametrize(
    ("reason", "options", "expected"),
    [
        (None, {}, 1024),
        ("rows mix", {}, 0),
        (None, {"batching": False}, 0),
        (None, {"parameters": BatchingParameters(max_batch_size=8)}, 8),
        (None, {"parameters": BatchingParameters(max_batch_size=8, **SPLIT)}, 4),
    ],
)
def test_the_largest_batch(pool, reason, options, expected):
    scheduler = SignatureScheduler(signature(Doubler(), reason), pool, **options)
    assert scheduler.max_batch_size == expected


@on_loop
async def test_a_bad_request_fails_alone(pool, large_batches):
    model = Doubler()
    scheduler = SignatureScheduler(signature(model), pool)
    async with busy(scheduler, model):
        requests = [send(scheduler, n) for n in (1, 2, -3, 4, 5)]
    assert await answers(requests) == [[2], [4], InvalidInput, [8], [10]]
    assert model.batches[0] == [1, 2, -3, 4, 5]


@on_loop
async def test_a_fault_of_ours_hides_its_text_and_spares_the_worker(pool):
    def execute(inputs, *_):
        if inputs[0].item() == 1:
            raise RuntimeError("/secret/path")
        return inputs

    scheduler = SignatureScheduler(signature(execute), pool)
    with pytest.raises(EngineError, match="RuntimeError") as caught:
        await send(scheduler, 1)
    assert "secret" not in str(caught.value)
    assert await answers([send(scheduler, 2)]) == [[2]]


@pytest.mark.parametrize("setting", ["max_queued_requests", "max_queued_bytes"])
@on_loop
async def test_a_full_queue_refuses_at_once_and_recovers(pool, setting):
    model = Doubler()
    limit = 2 if setting == "max_queued_requests" else 8
    scheduler = SignatureScheduler(signature(model), pool, limits=QueueLimits(**{setting: limit}))
    async with busy(scheduler, model):
        accepted = [send(scheduler, 1), send(scheduler, 2)]
        with pytest.raises(Unavailable, match=setting):
            await send(scheduler, 3)
    assert await answers(accepted) == [[2], [4]]
    assert await answers([send(scheduler, 4)]) == [[8]]
    assert scheduler.in_flight == 0


@on_loop
async def test_expired_and_abandoned_requests_never_run(pool, large_batches):
    model = Doubler()
    scheduler = SignatureScheduler(signature(model), pool)
    async with busy(scheduler, model):
        abandoned, kept = send(scheduler, 1), send(scheduler, 2)
        with pytest.raises(DeadlineExceeded):
            await send(scheduler, 3, deadline=time.monotonic() + 0.01)
        abandoned.cancel()
    assert await answers([kept]) == [[4]]
    assert model.batches == [[2]]


@pytest.mark.parametrize(("waited", "order"), [(400, [0, 1, 2]), (600, [2, 1, 0])])
@on_loop
async def test_the_newest_go_first_once_the_oldest_has_spent_half_its_time(waited, order):
    queue = AdaptiveQueue(QueueLimits(), lambda _: CostModel())
    arrival = time.monotonic() - waited
    loop = asyncio.get_running_loop()
    sent = [Request({}, (), 1, (), arrival, arrival + 1000, loop.create_future()) for _ in order]
    for request in sent:
        queue.put(request)
    assert [queue.take(time.monotonic()) for _ in sent] == [[sent[position]] for position in order]


@pytest.mark.parametrize("sizes", [{"max_rows": 3}, {"max_rows": 8, "ample_rows": 3}])
@on_loop
async def test_only_a_full_or_ample_batch_takes_the_last_worker(monkeypatch, sizes):
    monkeypatch.setattr(CostModel, "record", lambda self, *_: vars(self).update(sizes))
    model, workers = Doubler(), WorkerPool(2)
    scheduler = SignatureScheduler(signature(model), workers)
    async with busy(scheduler, model):
        model.entered.clear()
        requests = [send(scheduler, 1), send(scheduler, 2)]
        assert not await asyncio.to_thread(model.entered.wait, 0.1)
        requests.append(send(scheduler, 3))
        assert await asyncio.to_thread(model.entered.wait, 30)
        requests.append(send(scheduler, 4))
    assert await answers(requests) == [[2], [4], [6], [8]]
    assert model.batches == [[1, 2, 3], [4]]
    workers.close()


@on_loop
async def test_a_flooded_scheduler_takes_turns_with_another(pool):
    model = Doubler()
    flooded, quiet = (SignatureScheduler(signature(model, "alone"), pool) for _ in range(2))
    async with busy(flooded, model):
        requests = [*(send(flooded, 1) for _ in range(50)), send(quiet, 7)]
    await answers(requests)
    assert model.batches.index([7]) <= 1


@pytest.mark.parametrize(("bounded", "on_the_loop"), [(True, True), (False, False)])
@on_loop
async def test_only_a_cost_that_shapes_bound_may_run_on_the_loop(
    pool, monkeypatch, bounded, on_the_loop
):
    record = CostModel.record
    monkeypatch.setattr(CostModel, "record", lambda self, rows, *_: record(self, rows, 1e-5, False))
    model = Doubler()
    scheduler = SignatureScheduler(signature(model, bounded=bounded), pool)
    await send(scheduler, 0)
    model.threads.clear()
    assert await answers([send(scheduler, 1), send(scheduler, -1), send(scheduler, 2)]) == [
        [2],
        InvalidInput,
        [4],
    ]
    assert (set(model.threads) == {threading.current_thread()}) == on_the_loop


@pytest.mark.parametrize(("seconds", "alone_on_the_loop"), [(6e-4, True), (2e-3, False)])
@on_loop
async def test_a_short_call_runs_on_the_loop_only_while_nobody_else_is_served(
    pool, monkeypatch, seconds, alone_on_the_loop
):
    record = CostModel.record
    monkeypatch.setattr(
        CostModel, "record", lambda self, rows, *_: record(self, rows, seconds, False)
    )
    monkeypatch.setattr(concurrency, "_QUIET_SECONDS", 3600)
    model, other = Doubler(), Doubler()
    scheduler = SignatureScheduler(signature(model, bounded=True), pool)

    async def runs_on_the_loop():
        assert await answers([send(scheduler, 1)]) == [[2]]
        return model.threads[-1] is threading.current_thread()

    assert not await runs_on_the_loop()  # its cost is not known yet
    assert await runs_on_the_loop() == alone_on_the_loop
    async with busy(SignatureScheduler(signature(other), pool), other):
        overlapping = send(scheduler, 1)
    await overlapping
    assert model.threads[-1] is not threading.current_thread()
    assert not await runs_on_the_loop()
    monkeypatch.setattr(concurrency, "_QUIET_SECONDS", 0)
    assert await runs_on_the_loop() == alone_on_the_loop


@pytest.mark.parametrize(
    ("parameters", "sent", "expected"),
    [
        pytest.param({}, [[1, 2, 3], [4, 5], [6]], [[1, 2, 3], [4, 5, 6]], id="a misfit closes"),
        pytest.param(
            {"enable_large_batch_splitting": True},
            [[1, 2, 3], [4, 5], [6]],
            [[1, 2, 3, 4], [5, 6]],
            id="splitting fills",
        ),
        pytest.param({}, [[1, 2, 3, 4, 5]], [[1, 2, 3, 4], [5]], id="too large runs in pieces"),
        pytest.param(
            {"allowed_batch_sizes": (1, 4)},
            [[1], [2, 3]],
            [[1, 2, 3, 2]],
            id="padded with the last request's first row",
        ),
    ],
)
@on_loop
async def test_tensorflow_servings_sizing_rules(pool, parameters, sent, expected):
    model = Doubler()
    chosen = BatchingParameters(max_batch_size=4, **parameters)
    scheduler = SignatureScheduler(
        signature(model, "the operator's word overrules this"), pool, parameters=chosen
    )
    async with busy(scheduler, model):
        requests = [send(scheduler, *rows) for rows in sent]
    assert await answers(requests) == [[2 * n for n in rows] for rows in sent]
    assert model.batches == expected


@on_loop
async def test_a_batch_waits_for_its_timeout_unless_it_fills(pool):
    model = Doubler()
    parameters = BatchingParameters(max_batch_size=2, batch_timeout_micros=600_000_000)
    scheduler = SignatureScheduler(signature(model), pool, parameters=parameters)
    first = send(scheduler, 1)
    await asyncio.sleep(0.05)
    assert not model.batches
    assert await answers([first, send(scheduler, 2)]) == [[2], [4]]


@on_loop
async def test_max_enqueued_batches_counts_the_open_batch(pool):
    model = Doubler()
    parameters = BatchingParameters(max_batch_size=2, max_enqueued_batches=2)
    scheduler = SignatureScheduler(signature(model), pool, parameters=parameters)
    async with busy(scheduler, model):
        requests = [send(scheduler, n) for n in range(5)]
    assert await answers(requests) == [[0], [2], [4], [6], Unavailable]


@on_loop
async def test_countless_empty_rows_are_refused_before_they_are_cut(pool):
    scheduler = SignatureScheduler(
        signature(Doubler()), pool, parameters=BatchingParameters(max_batch_size=1)
    )
    with pytest.raises(Unavailable, match="max_enqueued_batches"):
        await scheduler.run({"x": np.zeros((1 << 40, 0), "float32")})


@on_loop
async def test_outputs_without_rows_make_requests_run_alone(pool):
    model = Doubler()
    summing = signature(lambda inputs, *_: [model(inputs)[0].sum(0, keepdims=True)])
    scheduler = SignatureScheduler(summing, pool, parameters=BatchingParameters(max_batch_size=4))
    async with busy(scheduler, model):
        requests = [send(scheduler, 1, 2), send(scheduler, 3), send(scheduler, 1, 1, 1, 1, 1, 1)]
    assert await answers(requests) == [[6], [6], [12]]


@given(
    sent=st.lists(st.tuples(st.lists(st.integers(-1, 9), min_size=1), st.integers(1, 2))),
    size=st.none() | st.integers(1, 5),
    splitting=st.booleans(),
)
def test_every_caller_gets_its_own_answer(sent, size, splitting):
    parameters = size and BatchingParameters(
        max_batch_size=size, max_enqueued_batches=1000, enable_large_batch_splitting=splitting
    )

    async def run(workers):
        scheduler = SignatureScheduler(
            signature(Doubler(), bounded=True), workers, parameters=parameters
        )
        return await answers([send(scheduler, *rows, width=width) for rows, width in sent])

    workers = WorkerPool(3)
    got = asyncio.run(run(workers))
    workers.close()
    assert got == [InvalidInput if -1 in rows else [2 * n for n in rows] for rows, _ in sent]


@pytest.mark.parametrize(
    ("seconds", "least", "most"),
    [
        pytest.param(lambda rows: 0.01 * rows, 1, 1, id="no gain from batching"),
        pytest.param(lambda rows: 1e-3 + 1e-5 * rows, 32, 1024, id="a fixed cost to spread"),
        pytest.param(lambda rows: 1e-3 if rows <= 8 else 1e-3 * rows, 8, 8, id="a cliff"),
    ],
)
def test_the_batch_size_settles_on_the_fastest(seconds, least, most):
    costs, sizes = CostModel(), []
    for _ in range(400):
        sizes.append(costs.max_rows)
        costs.record(sizes[-1], seconds(sizes[-1]), backlog=True)
        costs.record(1, seconds(1) / 16, backlog=False)  # a lone call, on many cores
    assert least <= np.median(sizes[200:]) <= most


def test_a_size_that_noise_made_look_slow_is_soon_tried_again():
    costs = CostModel()
    for number in range(100):
        noise = 1.8 if costs.max_rows == 4 and number < 20 else 1
        costs.record(costs.max_rows, noise * (1e-3 + 4e-4 * costs.max_rows), backlog=True)
    assert costs.max_rows >= 16


@pytest.mark.parametrize(
    ("seconds", "least", "most"),
    [
        pytest.param(lambda rows: 2e-4 + 5e-4 * rows, 2, 8, id="rows that are much work"),
        pytest.param(lambda rows: 2e-5 + 1e-5 * rows, 128, 512, id="rows that are little work"),
        pytest.param(lambda rows: 1e-2 + 5e-4 * rows, 16, 64, id="a fixed cost to spread"),
    ],
)
def test_an_ample_batch_is_long_and_not_mostly_fixed_cost(seconds, least, most):
    costs = CostModel()
    for _ in range(100):
        costs.record(costs.max_rows, seconds(costs.max_rows), backlog=True)
    assert least <= costs.ample_rows <= most


@pytest.mark.parametrize(("count", "most_late"), [(1, 0.005), (40, 0.005), (2000, 0.05)])
def test_a_waiting_request_fails_soon_after_its_deadline_and_never_before(
    monkeypatch, count, most_late
):
    now, failed = [0.0], {}
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    loop = asyncio.new_event_loop()  # its timers follow the same clock

    async def scenario():
        expiry = Expiry()
        for deadline in np.random.default_rng(0).uniform(0.001, 0.5, count):
            request = Request({}, (), 1, None, 0, deadline, loop.create_future())
            request.future.add_done_callback(lambda _, r=request: failed.setdefault(r, now[0]))
            expiry.add(request)
        while now[0] < 1:
            now[0] += 0.0001
            await asyncio.sleep(0)

    loop.run_until_complete(scenario())
    loop.close()
    assert len(failed) == count
    for request, when in failed.items():
        assert isinstance(request.future.exception(), DeadlineExceeded)
        assert 0 <= when - request.deadline <= most_late + 0.001
