"""Sharing one request's rows out among the workers."""

import asyncio
import threading
from collections import Counter

import numpy as np
import pytest

from engine import InvalidInput
from engine.errors import DeadlineExceeded
from engine.serving.batching import BatchingParameters, QueueLimits, SignatureScheduler, WorkerPool
from engine.serving.batching.splitting import Splitting
from tests.support.scheduling import Doubler, answers, busy, on_loop, send, signature

ROWS = list(range(1, 8))
DOUBLED = [2 * number for number in ROWS]


@pytest.fixture
def pool():
    workers = WorkerPool(3)
    yield workers
    workers.close()


@pytest.fixture
def always(monkeypatch):
    """Takes the clock out of the choice."""
    monkeypatch.setattr(Splitting, "pieces", lambda self, rows: min(self._cores, rows))


@pytest.mark.parametrize(
    ("rows", "seconds", "usual"),
    [
        pytest.param(64, lambda pieces: 0.04 / pieces, 8, id="it scales"),
        pytest.param(3, lambda pieces: 0.04 / pieces, 3, id="few rows"),
        pytest.param(64, lambda pieces: 0.0018 / pieces, 4, id="little work"),
        pytest.param(64, lambda pieces: 0.0006 / pieces, 1, id="too little work"),
        pytest.param(64, lambda pieces: 0.04 * pieces, 1, id="a fixed cost"),
        pytest.param(64, lambda pieces: 0.04 - 1e-5 * pieces, 1, id="next to no gain"),
    ],
)
def test_the_number_of_pieces_settles_on_the_fastest(rows, seconds, usual):
    splitting, chosen = Splitting(cores=8), Counter()
    for _ in range(200):
        pieces = splitting.pieces(rows)
        splitting.record(rows, pieces, seconds(pieces))
        chosen[pieces] += 1
    assert chosen[usual] >= 180


def test_a_choice_that_was_made_under_another_load_is_revised():
    splitting = Splitting(cores=2)
    for split_seconds, expected in ((0.08, 1), (0.02, 2), (0.08, 1)):
        for _ in range(150):
            pieces = splitting.pieces(16)
            splitting.record(16, pieces, 0.04 if pieces == 1 else split_seconds)
        assert np.median([splitting.pieces(16) for _ in range(3)]) == expected


@on_loop
async def test_pieces_run_at_once_and_count_as_one_request_on_arrival(pool, always):
    model, together = Doubler(), threading.Barrier(3, timeout=30)

    def execute(*arguments):
        together.wait()
        return model(*arguments)

    scheduler = SignatureScheduler(signature(execute), pool, cores=8, limits=QueueLimits(1, 1))
    for _ in range(2):
        assert await answers([send(scheduler, *ROWS)]) == [DOUBLED]
    assert sorted(model.batches) == sorted(2 * [[1, 2], [3, 4], [5, 6, 7]])


@pytest.mark.parametrize(
    ("reason", "options"),
    [
        ("its rows mix", {"cores": 3}),
        (None, {"cores": 1}),
        (None, {"cores": 3, "batching": False}),
        (None, {"cores": 3, "parameters": BatchingParameters()}),
    ],
)
@on_loop
async def test_a_request_stays_whole_without_proof_or_permission(pool, always, reason, options):
    model = Doubler()
    assert await answers(
        [send(SignatureScheduler(signature(model, reason), pool, **options), *ROWS)]
    ) == [DOUBLED]
    assert model.batches == [ROWS]


@on_loop
async def test_a_request_stays_whole_while_others_need_the_cores(pool, always):
    model = Doubler()
    scheduler = SignatureScheduler(signature(model), pool, cores=3)
    async with busy(scheduler, model):
        request = send(scheduler, *ROWS)
    assert await answers([request]) == [DOUBLED]
    assert model.batches == [ROWS]


@on_loop
async def test_an_error_counts_rows_from_the_start_of_the_request(pool, always):
    def execute(inputs, *_):
        for row in np.flatnonzero(inputs[0] < 0):
            raise InvalidInput(f"row {row} is negative")
        return inputs

    with pytest.raises(InvalidInput, match="row 5 is negative"):
        await send(SignatureScheduler(signature(execute), pool, cores=3), 1, 2, 3, 4, 5, -6)


@on_loop
async def test_a_split_request_keeps_its_deadline(pool, always):
    model = Doubler()
    model.gate.clear()
    scheduler = SignatureScheduler(signature(model), pool, cores=3)
    request = send(scheduler, *ROWS, deadline=asyncio.get_running_loop().time() + 0.05)
    assert await answers([request]) == [DeadlineExceeded]
    assert scheduler.in_flight == 0
    model.gate.set()
