"""cuDNN's plans come from the planner's process, or else are built in the server's.

On a real device, the first test reveals a silent fall-back. The others need the stand-in.
"""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from unittest.mock import patch

import pytest

from engine import Options
from engine.backends.cuda import dnn, planner, visible_gpus
from engine.backends.cuda.errors import PlanRefused
from engine.backends.cuda.planner import Planner, PlannerFailed
from engine.backends.cuda.stream import Stream
from engine.backends.cuda.tracing import Tracer
from engine.compile.devices import choose_gpus
from tests.gpu.dry_run import graph_of
from tests.gpu.fixtures import ON_REAL_GPU
from tests.gpu.launches import TOLERANCES, run
from tests.gpu.recordings import read
from tests.gpu.stand_in import stand_in
from tests.gpu.stand_in.cudnn import frontend
from tests.support.processes import has_ended
from tests.support.serving import eventually

LAYERS = read("layers")
VOLUME = LAYERS["volume"]
_PATIENCE = 60  # seconds, for what should take none
on_stand_in = pytest.mark.skipif(ON_REAL_GPU, reason="it injects faults into the stand-in")


def with_stand_in(problem, card):
    """In the planner's process."""
    with patch.object(dnn, "frontend", partial(frontend, None)):
        return dnn.serialised_plan(problem, card)


def dying(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def hanging(*_):
    threading.Event().wait()


def finding_no_engine(*_):
    return None


@contextmanager
def real_planner(plan=with_stand_in):
    with closing(Planner()) as real, patch.multiple(dnn, PLANNER=real, serialised_plan=plan):
        yield real


def plans_of(launches):
    return [launch.plan for launch in launches if launch.library == "cudnn"]


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


@pytest.fixture
def machine():
    with stand_in(cudnn=True) as machine:
        yield machine


@pytest.fixture
def gpu(request):
    """For one test only: the usual one's stand-in would still be open inside the others'."""
    if not ON_REAL_GPU:
        request.getfixturevalue("machine")
    return choose_gpus(Options(device="cuda"))[0]


def test_the_planners_plans_are_used(gpu, caplog):
    cases = [("residual", "float32", 6), ("residual", "tf32", 6), ("residual", "float16", 6)]
    cases += [("volume", "float16", 2), ("attention", "float16", 3 * (gpu.capability >= (8, 0)))]
    dnn._slot.cache_clear()
    with real_planner(dnn.serialised_plan if ON_REAL_GPU else with_stand_in):
        for name, precision, count in cases:
            plans = plans_of(run(LAYERS[name], precision))
            assert not warnings_in(caplog)
            assert [plan.is_from_planner for plan in plans] == [True] * count
        for name in ("residual", "attention"):  # each stream loads a copy of its own
            signature = LAYERS[name].load("reference")
            inputs = [LAYERS[name].inputs[alias][:3] for alias in signature.inputs]
            with gpu.stream() as stream:
                program = Tracer(graph_of(signature), "float16").trace(stream, inputs)
            for stream in gpu.streams:
                with gpu.stream(stream):
                    results = dict(zip(signature.outputs, stream.run(program, inputs), strict=True))
                LAYERS[name].check(results, slice(3), TOLERANCES["float16"])
    assert not warnings_in(caplog)


def check_built_in_the_server(caplog, cause):
    assert [plan.is_from_planner for plan in plans_of(run(VOLUME, "float32"))] == [False] * 2
    (warning,) = warnings_in(caplog)
    assert cause in warning


@on_stand_in
@pytest.mark.parametrize(
    ("plan", "change", "cause"),
    [
        pytest.param(with_stand_in, (sys, "executable", "/absent"), "FileNotFound", id="no start"),
        pytest.param(dying, (planner, "MAX_CALL_SECONDS", _PATIENCE), "EOFError", id="death"),
        pytest.param(hanging, (planner, "MAX_CALL_SECONDS", 0.1), "TimeoutError", id="hang"),
    ],
)
def test_a_failed_process_is_not_tried_for_each_plan(machine, caplog, plan, change, cause):
    with (
        real_planner(plan),
        patch.object(*change),
        patch.object(planner, "_start", wraps=planner._start) as start,
    ):
        check_built_in_the_server(caplog, cause)
    assert start.call_count == 1


@on_stand_in
@pytest.mark.parametrize("step", ["serialise", "copy"])
def test_a_plan_that_does_not_travel_is_built_in_the_server(machine, caplog, step):
    machine.cudnn.failures[step] = [RuntimeError("out of luck")] * 4
    check_built_in_the_server(caplog, "out of luck")


@on_stand_in
def test_only_the_server_can_tell_that_there_is_no_engine(machine, caplog):
    with patch.object(dnn, "serialised_plan", finding_no_engine):
        check_built_in_the_server(caplog, "no engine")


@on_stand_in
def test_a_problem_with_no_engine_at_all_is_no_fault_of_the_planners(machine, caplog):
    machine.cudnn.declines = lambda ops: "relu" in ops
    assert [plan.is_from_planner for plan in plans_of(run(VOLUME, "float32"))] == [True] * 2
    assert not warnings_in(caplog)


@on_stand_in
def test_a_plan_that_does_not_run_is_built_in_the_server(machine, caplog):
    stream = Stream(visible_gpus()[0])
    first, second = plans_of(run(VOLUME, "float32"))
    machine.cudnn.failures["execute"] = [RuntimeError("out of luck")]
    with pytest.raises(PlanRefused):
        run(VOLUME, "float32")
    assert [dnn.is_planned(plan.problem, stream) for plan in (first, second)] == [False, True]
    rebuilt, kept = plans_of(run(VOLUME, "float32"))
    assert (rebuilt.problem, rebuilt.is_from_planner, kept) == (first.problem, False, second)
    assert dnn.is_planned(first.problem, stream)
    check = plans_of(run(VOLUME, "float16"))  # the planner is trusted no longer, for a while
    assert [plan.is_from_planner for plan in check] == [False] * 2
    assert len(warnings_in(caplog)) == 1


@on_stand_in
def test_the_device_is_not_locked_while_the_planner_works(machine):
    def exchange(request):
        with ThreadPoolExecutor(1) as other:
            is_free.append(other.submit(take_lock).result())
        return unwatched(request)

    def take_lock():
        return lock.acquire(timeout=_PATIENCE) and not lock.release()

    is_free, lock, unwatched = [], visible_gpus()[0].exclusive, dnn.PLANNER._exchange
    with patch.object(dnn.PLANNER, "_exchange", exchange):
        run(VOLUME, "float32")
    assert is_free == [True] * 2


@on_stand_in
def test_the_process_outlives_errors_and_threads_but_ends_when_idle():
    with closing(Planner()) as real, patch.object(planner, "SUSPEND_SECONDS", 0):
        with ThreadPoolExecutor(1) as passing_thread:
            child = passing_thread.submit(real.call, os.getpid).result()
        with pytest.raises(PlannerFailed, match="ValueError"):
            real.call(int, "one")
        with patch.object(planner, "IDLE_SECONDS", 0):
            assert real.call(os.getpid) == child != os.getpid()
        eventually(lambda: has_ended(child), _PATIENCE)
        with pytest.raises(PlannerFailed, match="no answer, and exit status 1"):
            real.call(os._exit, 1)
        assert real.call(os.getpid) != child


@on_stand_in
def test_a_busy_process_ends_with_a_server_that_is_killed():
    work = "import os, time; print(os.getpid(), flush=True); time.sleep(120)"
    program = f"from {planner.__name__} import Planner; Planner().call(exec, {work!r}, {{}})"
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as server:
        try:
            child = int(server.stdout.readline())
        finally:
            server.kill()
        eventually(lambda: has_ended(child), _PATIENCE)
