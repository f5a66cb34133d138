"""What a real loader cannot be made to do on cue: fail for a while, or stay busy."""

import asyncio
import gc
import weakref

import pytest

import engine
from engine import Model
from engine.errors import FailedPrecondition, LoadError, NotFound
from engine.serving.lifecycle import Manager, ModelConfig, State, VersionPolicy
from engine.serving.lifecycle.first_loads import first_loads
from engine.serving.routing import Router, Servable
from engine.serving.sources.candidates import Polling
from engine.serving.sources.storage import LocalStorage
from tests.support.serving import DIGITS


class Loader:
    """Does what the next of `script` says, and after those, succeeds."""

    def __init__(self, *script):
        self.script, self.loads = list(script), []

    def load(self, name, version, directory):
        self.loads.append(version)
        step = self.script.pop(0) if self.script else None
        if isinstance(step, Exception):
            raise step
        if step:
            step(directory)
        return Servable(name, version, Model(directory, {}, {}), {})


@pytest.fixture
def base(tmp_path):
    (tmp_path / "m" / "1").mkdir(parents=True)
    return tmp_path / "m"


def start(base, loader, **polling):
    manager = Manager(
        loader.load, Router(), Polling(**{"seconds": 0.02, "retry_seconds": 0.01} | polling)
    )
    manager.configure([ModelConfig("m", str(base))])
    return manager


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


def states(manager):
    return {version: status.state for version, status in manager.statuses("m").items()}


@pytest.mark.parametrize(
    ("errors", "attempts", "state"),
    [
        pytest.param([OSError("I/O"), MemoryError()], 3, State.AVAILABLE, id="a fault passes"),
        pytest.param([OSError("I/O")] * 9, 3, State.END, id="retries run out"),
        pytest.param([LoadError("corrupt")] * 9, 1, State.END, id="corrupt files get none"),
    ],
)
def test_retries(base, errors, attempts, state):
    async def scenario():
        manager = start(base, loader := Loader(*errors), retries=2)
        await until(lambda: states(manager) == {1: state})
        await asyncio.sleep(0.2)
        assert len(loader.loads) == attempts

    asyncio.run(scenario())


def test_files_that_change_during_a_load_are_read_again(base):
    async def scenario():
        manager = start(base, loader := Loader(lambda folder: (folder / "late").touch()))
        assert await first_loads(manager, ["m"]) == {}
        assert loader.loads == [1, 1]

    asyncio.run(scenario())


def test_a_version_is_unloaded_only_after_its_last_lease(base):
    async def scenario():
        manager, events = start(base, Loader()), []
        manager.observers.append(lambda event: events.append((event.version, event.status.state)))
        await first_loads(manager, ["m"])
        first, second = manager.router.lease("m"), manager.router.lease("m", 1)
        (base / "2").mkdir()
        await until(lambda: states(manager) == {2: State.AVAILABLE, 1: State.UNLOADING})
        first.release()
        await asyncio.sleep(0.3)
        assert (manager.router.lease("m").version, states(manager)[1]) == (2, State.UNLOADING)
        with pytest.raises(NotFound):
            manager.router.lease("m", 1)
        second.release()
        await until(lambda: states(manager)[1] is State.END)
        assert [state for version, state in events if version == 1] == list(State)

    asyncio.run(scenario())


def test_a_copy_that_never_ends_holds_up_no_later_version(base):
    async def scenario():
        manager = start(base, Loader())
        await first_loads(manager, ["m"])
        (base / "2").mkdir()
        with (base / "2" / "growing").open("wb", buffering=0) as file:
            await until(lambda: file.write(b"x") and 2 in states(manager))
            (base / "3").mkdir()
            expected = {3: State.AVAILABLE, 2: State.END, 1: State.END}
            await until(lambda: file.write(b"x") and states(manager) == expected)

    asyncio.run(scenario())


def test_a_retry_that_is_due_does_not_hammer_storage_that_is_down(base, monkeypatch):
    listings, versions = [], LocalStorage.names
    monkeypatch.setattr(LocalStorage, "names", lambda s: listings.append(s) or versions(s))

    def vanish(_):
        base.rename(base.with_name("away"))
        raise OSError("I/O")

    async def scenario():
        start(base, Loader(vanish), seconds=60)
        await until(lambda: len(listings) > 1)
        await asyncio.sleep(0.5)
        assert len(listings) < 6

    asyncio.run(scenario())


def test_without_polling_a_new_config_still_applies_and_a_refused_one_does_not(base):
    async def scenario():
        (base / "2").mkdir()
        manager = start(base, Loader(), seconds=0)
        await first_loads(manager, ["m"])
        everything = ModelConfig("m", str(base), VersionPolicy(latest=None))
        with pytest.raises(FailedPrecondition, match="'old' points at version 1"):
            manager.configure([ModelConfig("m", str(base), everything.policy, {"old": 1})])
        assert states(manager) == {2: State.AVAILABLE}
        manager.configure([everything])
        await until(lambda: states(manager) == {2: State.AVAILABLE, 1: State.AVAILABLE})
        manager.configure([])
        await until(lambda: states(manager) == {2: State.END, 1: State.END})

    asyncio.run(scenario())


def test_a_version_that_a_worker_held_past_its_unload_is_still_freed(base):
    loaded = []

    class Real:
        def load(self, name, version, directory):
            loaded.append(engine.load(DIGITS / "1").signature())
            loaded[0].defaults["circle"] = loaded[0]  # as graphs are full of
            return Servable(name, version, Model(directory, {"s": loaded[0]}, {}), {})

    async def scenario():
        manager = start(base, Real())
        await until(lambda: states(manager) == {1: State.AVAILABLE})
        manager.configure([])
        await until(lambda: states(manager) == {1: State.END})
        await asyncio.sleep(1)
        signature = weakref.ref(loaded.pop())
        await until(lambda: signature() is None)

    gc.disable()
    try:
        asyncio.run(scenario())
    finally:
        gc.enable()
