"""Keeps the loaded versions within limits, by evicting the least recently used."""

import asyncio
import math
from collections.abc import Callable, Collection, Coroutine
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple

from engine.errors import ResourceExhausted, Unavailable
from engine.serving.lifecycle.managed import ManagedModel
from engine.serving.lifecycle.replicas import Replicas
from engine.serving.routing import Servable

_RECHECK_SECONDS = 0.005
_PATIENCE_SECONDS = 0.25  # after which a busy version is given no new requests, so that it idles
_LONGEST_WAIT_SECONDS = 60.0

# Stops routing to a version at once. The coroutine ends when its last request has.
Evict = Callable[[ManagedModel, Servable], Coroutine[Any, Any, None]]


class Room(NamedTuple):
    """For the versions in memory. A limit of 0 is none."""

    nbytes: int = 0
    versions: int = 0  # of those that can be evicted


@dataclass(eq=False)
class Claim:
    """The room of one version, from before it is routed to until its last request has ended."""

    model: ManagedModel
    version: int
    nbytes: int = 0
    servable: Servable | None = None
    is_awaited: bool = False  # by requests that have yet to take their leases

    @property
    def is_routed(self) -> bool:
        routed = self.model.routes.available.get(self.version)
        return routed is not None and routed is self.servable

    @property
    def is_settled(self) -> bool:
        """It is neither on its way in nor on its way out."""
        return self.is_routed and not self.is_awaited

    @property
    def is_fixed(self) -> bool:
        config, servable = self.model.config, self.servable
        must_stay = bool(config and config.is_pinned) or bool(servable and servable.has_state)
        return must_stay and self.is_routed

    @property
    def is_shadowed(self) -> bool:
        """Its model's versions go last, since a copy of a request brings none back."""
        return self.model.routes.shadow is not None


class MemoryBudget:
    def __init__(self, room: Room, replicas: Replicas, evict: Evict) -> None:
        self._room = room
        self._replicas, self._evict = replicas, evict
        self._claims: set[Claim] = set()
        self._evictions: dict[Claim, asyncio.Task[None]] = {}
        self._turn = asyncio.Lock()

    @property
    def used(self) -> int:
        return sum(each.nbytes for each in self._claims)

    async def take(self, claim: Claim, nbytes: int) -> None:
        """Wait until the claim can be that large. Claims are met in order."""
        is_covered = claim in self._claims and nbytes <= claim.nbytes
        self.give_back(claim)  # to wait while holding room could block those ahead
        claim.nbytes = nbytes
        if any(self._room) and not is_covered:
            self._refuse_if_hopeless(claim)
            async with self._turn:
                await self._make_room(claim)
        self._claims.add(claim)

    def release(self, servable: Servable) -> None:
        """Its last request has ended."""
        for claim in [each for each in self._claims if each.servable is servable]:
            self.give_back(claim)

    def give_back(self, claim: Claim) -> None:
        self._claims.discard(claim)

    def _fits(self, claim: Claim, beside: Collection[Claim]) -> bool:
        nbytes, versions = self._room
        if nbytes and claim.nbytes + sum([each.nbytes for each in beside]) > nbytes:
            return False
        return not 0 < versions <= len(beside) or sum(not c.is_fixed for c in beside) < versions

    async def _make_room(self, claim: Claim) -> None:
        started = monotonic()
        while not self._fits(claim, self._claims):
            self._refuse_if_hopeless(claim)
            if (waited := monotonic() - started) > _LONGEST_WAIT_SECONDS:
                raise Unavailable(
                    f"There is no room for {claim.model.name!r} under max_model_memory_bytes or "
                    "the limit on open files, while other models are in use."
                )
            victim, is_busy = await self._least_recently_used()
            if self._fits(claim, self._claims):
                return
            is_coming = self._fits(claim, [each for each in self._claims if each.is_settled])
            if victim and victim.is_shadowed and is_coming:
                victim = None
            if victim and not is_busy:
                await asyncio.wait([self._start_eviction(victim)], timeout=_PATIENCE_SECONDS)
                continue
            if victim and waited > _PATIENCE_SECONDS and not is_coming:
                self._start_eviction(victim)
            await asyncio.sleep(_RECHECK_SECONDS)

    async def _least_recently_used(self) -> tuple[Claim | None, bool]:
        """Those that are idle in every process come first. Also says whether it is in use."""
        elsewhere = await self._replicas.usage()

        def last_use(claim: Claim) -> tuple[float, float]:
            servable = claim.servable
            assert servable
            times = [each.get(servable.key, 0) for each in elsewhere]
            here = math.inf if servable.leases else servable.last_used
            return max([here, *times]), servable.last_used

        movable = (each for each in self._claims if each.is_settled and not each.is_fixed)
        victim = min(movable, key=lambda each: (each.is_shadowed, last_use(each)), default=None)
        return victim, victim is not None and last_use(victim)[0] == math.inf

    def _start_eviction(self, victim: Claim) -> asyncio.Task[None]:
        assert victim.servable
        task = asyncio.create_task(self._evict(victim.model, victim.servable))
        self._evictions[victim] = task  # the loop itself keeps none alive
        task.add_done_callback(lambda _: self._evictions.pop(victim))
        return task

    def _refuse_if_hopeless(self, claim: Claim) -> None:
        if not (limit := self._room.nbytes):
            return
        fixed = sum(each.nbytes for each in self._claims if each.is_fixed)
        if claim.nbytes + fixed > limit:
            held = f", of which pinned and stateful models hold {fixed}" if fixed else ""
            raise ResourceExhausted(
                f"Version {claim.version} of {claim.model.name!r} needs {claim.nbytes} bytes, but "
                f"max_model_memory_bytes is {limit}{held}."
            )
