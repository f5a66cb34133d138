"""Makes a version ready for traffic: load, warm up, and give each signature a scheduler."""

import logging
import time
from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path

from app.config.files import Batching, read_batching
from app.config.settings import Settings
from app.protocols.tfserving.recorded import calibration_requests
from app.protocols.tfserving.warmup import WARMUP_FILE, replay_warmup
from app.telemetry.metrics import Metrics
from engine import EngineError, Model, Options
from engine.backends.base import STREAMS_PER_GPU
from engine.compile import remains
from engine.compile.artifact_cache import ArtifactCache, key_of
from engine.compile.devices import choose_gpus, find_gpus
from engine.compile.isolation import Nursery
from engine.compile.loading import load
from engine.compile.package import Package
from engine.compile.warmup import rehearsal, warm_up
from engine.runtime.model import NO_SIGNATURES
from engine.serving.batching import BatchingParameters, QueueLimits, SignatureScheduler, WorkerPool
from engine.serving.routing import Servable
from engine.system.cgroups import available_cpus

log = logging.getLogger(__name__)
_PER_MODEL_BATCHING_FILE = "batching_params.pbtxt"
_PREPARING_SECONDS = 120.0  # a loop may never end on made-up inputs
_LONG_WAIT_MICROS = 100_000  # a shorter one costs less than a single event loop for all calls


class VersionLoader:
    def __init__(self, settings: Settings, metrics: Metrics, nursery: Nursery) -> None:
        self._settings, self._metrics, self._nursery = settings, metrics, nursery
        file = settings.batching_parameters_file
        self._batching = read_batching(file) if file else Batching(BatchingParameters())
        self.pool = WorkerPool(settings.share(self._batching.threads or available_cpus()))
        self._cache = ArtifactCache(settings.max_artifact_cache_bytes)
        nursery.stays = settings.load_on_demand

    @cached_property
    def _gpu_pool(self) -> WorkerPool:
        """A worker for each stream. They mostly wait, so they take no core from CPU models."""
        return WorkerPool(STREAMS_PER_GPU * len(find_gpus()[0]), "gpu")

    @cached_property
    def _mixed_pool(self) -> WorkerPool:
        """For signatures that also decode or parse: that work must not leave the streams idle."""
        return WorkerPool(self.pool.workers + self._gpu_pool.workers, "gpu-host")

    def load(self, name: str, version: int, directory: Path) -> Servable:
        settings = self._settings.for_model(name)
        started, succeeded = time.monotonic(), False
        remains.clear_away()  # of the versions that were evicted to make room
        try:
            parameters, options = self._parameters(settings, directory), engine_options(settings)
            # Neither a GPU's state nor TensorFlow's can move to another process.
            if options.runtime == "native" and not choose_gpus(options):
                package, model = self._compiled(name, settings, directory, options)
            else:
                package, model = None, load(directory, options)
                remains.watch_unpackaged(model)
                self._warm_up(model, settings)
                for signature in model.signatures.values():
                    with rehearsal(_PREPARING_SECONDS):
                        signature.placement.start_serving()
            succeeded = True
        finally:
            if not succeeded:
                remains.expect_garbage()
            self._metrics.loaded(name, directory, succeeded, time.monotonic() - started)
        for fault in model.disabled.values() if model.signatures else [NO_SIGNATURES]:
            log.warning("Version %d of %r: %s", version, name, fault)
        for key, signature in model.signatures.items():
            wanted = settings.batching and not settings.enable_batching
            if wanted and (reason := signature.unbatchable_reason):
                log.info("Requests to %r, signature %r, run one by one: %s", name, key, reason)
        # With a queue in each process, requests that together fill a batch would sit out the wait.
        waits_long = parameters and parameters.batch_timeout_micros >= _LONG_WAIT_MICROS
        shared = (
            package if settings.processes > 1 and not (_has_state(model) or waits_long) else None
        )
        return self._servable(name, version, model, parameters, shared)

    def _compiled(
        self, name: str, settings: Settings, directory: Path, options: Options
    ) -> tuple[Package, Model]:
        may_come_back = settings.max_model_memory_bytes or settings.load_on_demand
        is_cached = may_come_back and settings.max_artifact_cache_bytes
        key = key_of(directory, options) if is_cached else None
        if key and (package := self._cache.get(key)):
            log.info("Loading %r from the cache of compiled versions", name)
            return package, package.open()  # it has passed its warm-up, and a request is waiting
        package = self._nursery.compile(directory, options, settings.max_load_seconds)
        self._warm_up(model := package.open(), settings)
        if key and not _has_state(model) and key == key_of(directory, options):
            self._cache.put(key, package)
        return package, model

    def replicate(self, name: str, version: int, package: Package) -> Servable:
        """In a process that follows the one which loaded it."""
        remains.clear_away()
        settings, model = self._settings.for_model(name), package.open()
        warm_up(model)
        return self._servable(
            name, version, model, self._parameters(settings, model.directory), package
        )

    def _servable(
        self,
        name: str,
        version: int,
        model: Model,
        parameters: BatchingParameters | None,
        package: Package | None,
    ) -> Servable:
        settings = self._settings.for_model(name)
        limits = settings.max_queued_requests, settings.max_queued_bytes
        if package:
            model = replace(model, artifact=model.artifact.in_processes(settings.processes))
        schedulers = {}
        for key, signature in model.signatures.items():
            on_gpu = bool(signature.placement.gpus())
            pool = self.pool
            if on_gpu:
                pool = self._mixed_pool if signature.placement.has_host_work else self._gpu_pool
            schedulers[key] = SignatureScheduler(
                signature,
                pool,
                parameters=parameters,
                batching=settings.batching
                and (parameters is not None or not settings.enable_batching),
                cores=1 if on_gpu else settings.threads or self.pool.workers,
                limits=QueueLimits(*(map(settings.share, limits) if package else limits)),
                observer=self._metrics.batch_observer(name, version, key),
            )
        return Servable(name, version, model, schedulers, package)

    def _parameters(self, settings: Settings, directory: Path) -> BatchingParameters | None:
        if not (settings.enable_batching and settings.batching):
            return None
        if not settings.enable_per_model_batching_parameters:
            return self._batching.parameters
        file = directory / _PER_MODEL_BATCHING_FILE
        return read_batching(file).parameters if file.exists() else None

    def _warm_up(self, model: Model, settings: Settings) -> None:
        warm_up(model)
        if not (settings.enable_model_warmup and (model.directory / WARMUP_FILE).exists()):
            return
        started, code, records = time.monotonic(), "OK", 0
        try:
            records = replay_warmup(model, settings.num_request_iterations_for_warmup or 1)
        except EngineError as error:
            code = error.code
            raise
        finally:
            self._metrics.tf_serving.warmed(
                model.directory, code, records, time.monotonic() - started
            )


def _has_state(model: Model) -> bool:
    return any(each.stateful or each.is_seeded for each in model.signatures.values())


def engine_options(settings: Settings) -> Options:
    same = {f.name: getattr(settings, f.name) for f in fields(Options) if hasattr(settings, f.name)}
    tags = tuple(filter(None, settings.saved_model_tags.split(",")))
    return Options(**same, tags=tags or Options.tags, read_requests=calibration_requests)
