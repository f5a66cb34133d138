"""The real queues, cost models and dispatcher, with simulated workers, clients and time."""

import heapq
import math
import random
from dataclasses import dataclass, field
from itertools import count
from types import SimpleNamespace

import pytest

from engine.serving.batching import BatchingParameters, QueueLimits
from engine.serving.batching.adaptive_queue import AdaptiveQueue
from engine.serving.batching.cost import CostModel
from engine.serving.batching.dispatcher import Dispatcher
from engine.serving.batching.fixed_queue import FixedQueue
from engine.serving.batching.request import Request

WAITING = SimpleNamespace(done=lambda: False)
ROOMY = QueueLimits(max_queued_requests=1 << 20)
pytestmark = pytest.mark.parametrize("workers", [2, 16, 64])


@dataclass(eq=False)
class Model:
    """A batch takes a fixed time and a time for each row."""

    fixed: float
    per_row: float
    rate: float = 0  # of arrivals that do not wait for answers
    clients: int = 0  # each sends again when it is answered
    shapes: int = 1
    timeout: float = math.inf
    parameters: BatchingParameters | None = None
    waits: list = field(default_factory=list)
    sizes: list = field(default_factory=list)
    sent: int = 0
    in_time: int = 0
    longest_batch: float = 0

    def __post_init__(self):
        self.costs = [CostModel() for _ in range(self.shapes)]
        adaptive = AdaptiveQueue(ROOMY, self.costs.__getitem__)
        self.queue = FixedQueue(self.parameters, ROOMY) if self.parameters else adaptive


class Simulation:
    def __init__(self, workers, models, seconds):
        self.dispatcher, self.models, self.seconds = Dispatcher(workers), models, seconds
        self.rng, self.now, self.events, self.order = random.Random(workers), 0.0, [], count()
        self.busy_seconds = 0.0
        for model in models:
            for _ in range(model.clients + bool(model.rate)):
                self.at(self.rng.random() * 1e-3, self.arrive, model)
        while self.events:
            self.now, _, action, argument = heapq.heappop(self.events)
            action(argument)
            self.dispatch()
        for model in models:
            assert len(model.waits) == model.sent > 0, "a request was never taken"

    def at(self, when, action, argument):
        heapq.heappush(self.events, (when, next(self.order), action, argument))

    def arrive(self, model):
        if self.now < self.seconds:
            model.sent += 1
            shape = self.rng.randrange(model.shapes)
            request = Request({}, (), 1, shape, self.now, self.now + model.timeout, WAITING)
            self.dispatcher.put(model.queue, request, model)
            if model.rate:
                self.at(self.now + self.rng.expovariate(model.rate), self.arrive, model)

    def dispatch(self):
        while job := self.dispatcher.take(self.now):
            model, live = job.work, [r for r in job.batch if r.deadline > self.now]
            seconds = (model.fixed + model.per_row * len(live)) * self.rng.uniform(0.9, 1.1)
            seconds *= bool(live)
            model.waits += [self.now - request.arrival for request in job.batch]
            model.sizes.append(len(live))
            model.in_time += sum(self.now + seconds <= request.deadline for request in live)
            model.longest_batch = max(model.longest_batch, seconds)
            self.busy_seconds += min(seconds, max(self.seconds - self.now, 0))
            self.at(self.now + seconds, self.finish, job)
        if (when := self.dispatcher.next_start_time()) < self.events_start():
            self.at(when, bool, None)
        self.check_no_worker_is_idle()

    def events_start(self):
        return self.events[0][0] if self.events else math.inf

    def check_no_worker_is_idle(self):
        """But for the event loop's core, while a small batch waits behind one of its own kind."""
        idle = self.dispatcher.workers.size - self.dispatcher.workers.busy
        for queue in (model.queue for model in self.models):
            if idle > 0 and queue and queue.ready_at() <= self.now:
                assert idle == 1
                assert queue.running and not queue.is_ample()

    def finish(self, job):
        model, seconds = job.work, self.now - job.started
        self.dispatcher.finish(job, self.now)
        if seconds:
            has_backlog = bool(model.queue or model.queue.running)
            model.costs[job.batch[0].group].record(len(job.batch), seconds, has_backlog)
        for _ in job.batch if model.clients else ():
            self.at(self.now + 1e-4, self.arrive, model)


def test_under_light_load_nothing_waits_for_longer_than_a_batch(workers):
    model = Model(2e-3, 1e-3, rate=0.2 * workers / 3e-3)
    Simulation(workers, [model], 5000 / model.rate)
    assert sorted(model.waits)[len(model.waits) // 2] == 0
    assert max(model.waits) <= 2 * model.longest_batch


@pytest.mark.parametrize(("fixed", "per_row"), [(0, 2e-2), (5e-3, 5e-4), (2e-2, 1e-4)])
def test_many_clients_keep_every_worker_busy_and_wait_in_turn(workers, fixed, per_row):
    model = Model(fixed, per_row, clients=16 * workers)
    run = Simulation(workers, [model], 12 / workers + 0.3)
    assert run.busy_seconds >= 0.95 * (workers - 1) * run.seconds
    assert max(model.waits) <= 1.1 * 16 * (fixed + per_row)  # as long as with no batching


def test_batches_grow_to_carry_more_than_single_requests_could(workers):
    model = Model(1e-2, 1e-4, rate=5 * workers / 1e-2)
    Simulation(workers, [model], 20_000 / model.rate)
    assert max(model.waits[-1000:]) <= 3 * model.longest_batch


@pytest.mark.parametrize("slow_seconds", [0.01, 0.5])
def test_a_flood_of_slow_requests_starves_no_other_model(workers, slow_seconds):
    flood = Model(0, slow_seconds, clients=20 * workers)
    others = [Model(1e-3, 1e-4, rate=100) for _ in range(3)]
    Simulation(workers, [flood, *others], 1)
    for model in others:
        assert max(model.waits) <= 0.03


def test_a_rare_shape_is_not_starved_by_common_ones(workers):
    model = Model(5e-3, 1e-3, clients=30 * workers, shapes=7)
    Simulation(workers, [model], 10 / workers + 0.2)
    assert max(model.waits) <= 1.2 * 30 * 6e-3


def test_overload_still_answers_as_many_as_fit(workers):
    model = Model(0, 2e-2, rate=3 * workers / 2e-2, timeout=0.2)
    run = Simulation(workers, [model], 60 / workers + 1)
    assert model.in_time >= 0.8 * workers * run.seconds / 2e-2
    assert max(model.waits) <= model.timeout + 2 * model.longest_batch


def test_an_operators_time_out_bounds_the_wait(workers):
    parameters = BatchingParameters(max_batch_size=8, batch_timeout_micros=5000)
    model = Model(1e-3, 1e-5, rate=1000, parameters=parameters)
    Simulation(workers, [model], 2)
    assert max(model.waits) == pytest.approx(5e-3)
    assert max(model.sizes) == 8
