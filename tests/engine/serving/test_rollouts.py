"""The orders of events that a real server cannot be made to follow on cue."""

import asyncio
from dataclasses import replace
from time import monotonic
from types import SimpleNamespace

import pytest

from engine.serving.lifecycle import Manager, ModelConfig
from engine.serving.lifecycle.budget import Room
from engine.serving.lifecycle.first_loads import first_loads
from engine.serving.lifecycle.replicas import Replicas
from engine.serving.lifecycle.status import HeldBack
from engine.serving.routing import Router, Servable
from engine.serving.sources.candidates import Polling
from tests.engine.serving.test_manager import until

SIZE = 100


class Models:
    """All of one size."""

    def __init__(self, folder, room):
        self.folder, self.loads = folder, []
        polling = Polling(seconds=0.02)
        self.manager = Manager(self.load, Router(), polling, room=room)

    def load(self, name, version, directory):
        self.loads.append(name)
        artifact = SimpleNamespace(nbytes=SIZE)
        model = SimpleNamespace(directory=directory, artifact=artifact, signatures={}, disabled={})
        return Servable(name, version, model, {})

    def config(self, name, *versions, **options):
        for version in versions or [1]:
            (self.folder / name / str(version)).mkdir(parents=True)
        return ModelConfig(name, str(self.folder / name), **options)

    async def start(self, *configs):
        assert await first_loads(self.manager, self.manager.configure(configs)) == {}

    async def ask(self, name):
        while True:
            (servable := self.manager.router.lease(name)).release()
            if not servable.is_dormant:
                return servable.version
            await self.manager.wake(servable)


class SlowReplicas(Replicas):
    async def follow_routes(self):
        await asyncio.sleep(0.3)  # longer than the budget waits for a version in use


def test_a_version_is_not_evicted_before_those_who_waited_have_it(tmp_path):
    async def scenario():
        models = Models(tmp_path, Room(SIZE))
        await models.start(*(models.config(name, on_demand=True) for name in "ab"))
        models.manager.transitions.replicas = SlowReplicas()
        async with asyncio.timeout(30):
            await asyncio.gather(models.ask("a"), models.ask("b"))
        assert sorted(models.loads) == ["a", "b"]
        assert models.manager.budget.used == SIZE

    asyncio.run(scenario())


@pytest.mark.parametrize("room", [Room(2 * SIZE), Room(versions=2), Room(9 * SIZE, 2)])
def test_a_budget_holds_for_models_that_load_at_the_start(tmp_path, room):
    async def scenario():
        models = Models(tmp_path, room)
        await models.start(*map(models.config, "abcde"))
        assert sorted(models.loads) == [*"abcde"]
        for name in "abcde":
            assert await models.ask(name) == 1
            in_memory = [each for each in models.manager.router.servables() if not each.is_dormant]
            assert (len(in_memory), models.manager.budget.used) == (2, 2 * SIZE)
        models.manager.configure([])
        await until(lambda: not models.manager.budget.used)

    asyncio.run(scenario())


@pytest.mark.parametrize("on_demand", [False, True])
@pytest.mark.parametrize("passes", [False, True])
def test_the_serving_version_stays_until_the_guard_has_passed_its_successor(
    tmp_path, on_demand, passes
):
    async def scenario():
        models, asked, may_end = Models(tmp_path, Room()), asyncio.Event(), asyncio.Event()
        config = models.config("m", 1, 2, traffic={1: 1}, is_guarded=True, on_demand=on_demand)
        await models.start(config)
        manager, routes = models.manager, models.manager.router.routes("m")
        await until(lambda: len(routes.available) == 2)
        assert await models.ask("m") == 1

        async def guard(servable):
            assert (servable.version, servable.is_dormant) == (2, False)
            asked.set()
            await may_end.wait()
            if not passes:
                raise HeldBack("Held back", "Held back")

        manager.transitions.guard = guard
        manager.configure([replace(config, traffic={})])
        await until(asked.is_set)
        assert await models.ask("m") == 1
        may_end.set()
        await manager.reconcile(manager.models["m"])
        wanted = (2, [2], "") if passes else (1, [1, 2], "Held back")
        message = manager.statuses("m")[2].error_message
        assert (await models.ask("m"), [*routes.available], message) == wanted

    asyncio.run(scenario())


def test_a_shadow_is_evicted_last_but_fails_no_request(tmp_path):
    async def scenario(folder, room):
        models = Models(folder, Room(room * SIZE))
        others = [models.config(name, on_demand=True) for name in "ab"]
        await models.start(models.config("m", 1, 2, shadow=2), *others)
        routes = models.manager.router.routes("m")
        await until(lambda: len(routes.available) == 2)
        routes.default.last_used = monotonic()
        assert [await models.ask(name) for name in "ab"] == [1, 1]
        return routes.default.is_dormant, routes.shadow.is_dormant

    assert asyncio.run(scenario(tmp_path / "roomy", 3)) == (False, False)
    assert asyncio.run(scenario(tmp_path / "tight", 2)) == (False, True)


def test_a_model_is_not_said_to_have_only_its_shadow_while_another_version_loads(tmp_path):
    async def scenario():
        models = Models(tmp_path, Room())
        await models.start(config := models.config("m", 1, 2))
        model = models.manager.models["m"]
        await until(lambda: [*model.routes.available] == [2])
        models.manager.configure([replace(config, shadow=2)])
        await until(lambda: model.unmet_wishes() or len(model.routes.available) == 2)
        assert (model.unmet_wishes(), await models.ask("m")) == ([], 1)
        (tmp_path / "m" / "1").rmdir()
        models.manager.configure([])
        await until(lambda: not model.routes.available)
        models.manager.configure([replace(config, shadow=2)])
        await until(lambda: "no other version" in str(model.unmet_wishes()))

    asyncio.run(scenario())
