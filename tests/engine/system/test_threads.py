import threading
from concurrent.futures import wait

import pytest

from engine.system import threads
from engine.system.threads import ElasticExecutor
from tests.support.serving import eventually


def count(name):
    return sum(thread.name == name for thread in threading.enumerate())


@pytest.mark.parametrize("patience", [0, 0.005])
def test_jobs_that_hang_hold_up_no_other_and_leave_no_thread(monkeypatch, patience):
    monkeypatch.setattr(threads, "_IDLE_SECONDS", 0.05)
    executor, freed = ElasticExecutor(20, "hanging", patience=patience), threading.Event()
    hung = [executor.submit(freed.wait, 60) for _ in range(10)]
    assert executor.submit(pow, 2, exp=5).result(60) == 32
    assert not any(each.done() for each in hung)
    freed.set()
    eventually(lambda: not count("hanging"))
    with pytest.raises(ZeroDivisionError):
        executor.submit(divmod, 1, 0).result(60)


def test_brief_jobs_share_a_thread():
    executor, freed = ElasticExecutor(20, "brief", patience=60), threading.Event()
    executor.submit(freed.wait, 60)
    jobs = [executor.submit(threading.current_thread) for _ in range(200)]
    freed.set()
    assert len({job.result(60) for job in jobs}) == 1


def test_the_limit_holds_and_a_cancelled_job_never_runs():
    executor, freed, ran = ElasticExecutor(2, "limited"), threading.Event(), []
    jobs = [executor.submit(freed.wait, 60) for _ in range(5)]
    eventually(lambda: sum(job.running() for job in jobs) == 2)
    assert executor.submit(ran.append, 1).cancel()
    assert count("limited") == 2
    freed.set()
    assert not wait([*jobs, executor.submit(ran.append, 2)], 60).not_done
    assert ran == [2]
