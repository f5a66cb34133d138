"""Where answered requests go, if their model has a shadow or a guarded rollout."""

import asyncio
from collections.abc import Sequence
from functools import partial
from time import monotonic

from app.endpoints import Run
from app.rollouts.copies import RequestCopy
from app.rollouts.guard import Sample, check
from app.rollouts.shadow import Answered, Shadows
from app.service import Service
from app.telemetry.request_samples import RequestSamples
from engine.serving.routing import Servable
from engine.system.priority import give_way_to_requests
from engine.system.threads import ElasticExecutor

_MOST_CHECKS = 16


class Trials:
    def __init__(self, service: Service) -> None:
        self._service, self.shadows = service, Shadows(service)
        self.samples: RequestSamples[Sample] = service.request_samples
        self._threads = ElasticExecutor(_MOST_CHECKS, "guard", give_way_to_requests)

    def observe(
        self, servable: Servable, copy: RequestCopy, runs: Sequence[Run], seconds: float
    ) -> None:
        name, routes = servable.name, self._service.router.routes(servable.name)
        if not routes.takes_traffic(servable.version):
            return  # a new version does not take this one's place
        kind = copy.protocol, copy.api, runs[-1].signature.name
        self.samples.add(name, kind, len(copy.body), partial(Sample.of, copy, runs))
        if shadow := routes.shadow:
            where = name, shadow.version, runs[-1].signature.name
            answered = Answered(*where, copy, [run.outputs for run in runs], seconds, monotonic())
            self.shadows.offer(answered, any(run.signature.stateful for run in runs))

    async def check(self, servable: Servable, others: Sequence[Sample] = ()) -> int:
        """On this process's sample and on `others`. Returns how many, or raises HeldBack."""
        if samples := [*self.samples.recent(servable.name), *others]:
            await asyncio.get_running_loop().run_in_executor(
                self._threads, check, servable, samples, self._service.settings
            )
        return len(samples)
