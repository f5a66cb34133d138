"""The one path from every protocol into the engine."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import Any, TypeVar

from app.buffers import Buffers
from app.call import Call
from app.config_files import ModelList, read_metrics_path
from app.keys import Keys
from app.loading import VersionLoader
from app.metrics import Metrics
from app.request_log import RequestLog
from app.settings import Settings
from app.tls import Certificates
from engine.runtime.signature import Tensors
from engine.serving.batching import Lane
from engine.serving.lifecycle import Polling, Repository, Servable
from engine.system.cgroups import available_cpus

T = TypeVar("T")
LARGE_BYTES = 256 << 10  # decoding or encoding more than this would hold up the event loop
# Most parsers hold the GIL, so more threads would only keep it from the loop and the workers.
_CODEC_THREADS = ThreadPoolExecutor(min(available_cpus() // 2, 2) or 1, "codec")


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.draining = False  # shutting down, so connections are not kept alive
        self.keys = Keys(settings) if settings.api_keys_file or settings.admin_keys_file else None
        self.certificates = Certificates(settings)
        self.buffers = Buffers(settings.max_buffered_bytes)
        monitoring = settings.monitoring_config_file
        self.monitoring_path = read_metrics_path(monitoring) if monitoring else None
        self.metrics = Metrics(
            with_tf_serving_names=self.monitoring_path is not None,
            max_unknown_models=settings.max_unknown_model_labels,
            is_model=lambda name: name in self.repository,
        )
        self.request_log = RequestLog(settings.max_request_log_bytes)
        self.repository: Repository = Repository(
            VersionLoader(settings, self.metrics),
            Polling(
                seconds=settings.file_system_poll_wait_seconds,
                remote_seconds=settings.remote_poll_wait_seconds,
                cache_directory=settings.storage_cache_dir,
                retries=settings.max_num_load_retries,
                retry_seconds=settings.load_retry_interval_micros / 1e6,
            ),
            load_threads=settings.num_load_threads,
            labels_may_wait=settings.allow_version_labels_for_unavailable_models,
        )

    @property
    def ready(self) -> bool:
        is_short = self.settings.ready_needs_all_models and self.repository.missing()
        return not (self.draining or is_short) and self.repository.is_serving()

    def configure(self, models: ModelList) -> list[str]:
        """Replace the list of models, and return the new names."""
        added = self.repository.configure(models.models)
        self.request_log.configs = models.logging
        return added

    def resolve(
        self, call: Call, name: str, version: int | None = None, label: str | None = None
    ) -> Servable:
        call.model = name
        servable = self.repository.resolve(name, version, label)
        call.version = servable.version
        return servable

    def lane(self, call: Call, servable: Servable, signature_name: str) -> Lane:
        call.signature = servable.model.signature(signature_name).name
        return servable.lanes[call.signature]

    def run(
        self, call: Call, lane: Lane, inputs: Tensors, outputs: Sequence[str] = ()
    ) -> Awaitable[Tensors]:
        running = lane.run(inputs, outputs, call.deadline)
        return self._timed(call, running) if self.metrics.tf_serving_requests else running

    async def _timed(self, call: Call, running: Awaitable[Tensors]) -> Tensors:
        started = monotonic()
        results = await running
        self.metrics.tf_serving.ran(call, monotonic() - started)
        return results

    def predict(
        self, call: Call, lane: Lane, inputs: Tensors, outputs: Sequence[str] = ()
    ) -> Awaitable[Tensors]:
        run = self._logged if call.model in self.request_log.configs else self.run
        return run(call, lane, inputs, outputs)

    async def _logged(
        self, call: Call, lane: Lane, inputs: Tensors, outputs: Sequence[str] = ()
    ) -> Tensors:
        results = await self.run(call, lane, inputs, outputs)
        if self.request_log.samples(call):
            self.request_log.add_predict(call, inputs, outputs, results)
        return results


def off_loop(function: Callable[..., T], *arguments: Any) -> Awaitable[T]:
    return asyncio.get_running_loop().run_in_executor(_CODEC_THREADS, function, *arguments)


async def off_loop_if_large(size: int, function: Callable[..., T], *arguments: Any) -> T:
    return function(*arguments) if size < LARGE_BYTES else await off_loop(function, *arguments)


def size_of(tensors: Tensors) -> int:
    return sum([array.nbytes for array in tensors.values()])
