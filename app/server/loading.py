"""Makes a version ready for traffic: load, warm up, and give each signature a scheduler."""

import logging
import time
from dataclasses import fields
from functools import cached_property
from pathlib import Path

from app.config.files import Batching, read_batching
from app.config.settings import Settings
from app.protocols.tfserving.warmup import WARMUP_FILE, replay_warmup
from app.telemetry.metrics import Metrics
from engine import EngineError, Model, Options, load
from engine.backends.base import STREAMS_PER_GPU
from engine.compile.devices import choose_gpus, find_gpus
from engine.compile.warmup import warm_up
from engine.runtime.model import NO_SIGNATURES
from engine.serving.batching import BatchingParameters, QueueLimits, SignatureScheduler, WorkerPool
from engine.serving.routing import Servable

log = logging.getLogger(__name__)
_PER_MODEL_BATCHING_FILE = "batching_params.pbtxt"


class VersionLoader:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        file = settings.batching_parameters_file
        self._batching = read_batching(file) if file else Batching(BatchingParameters())
        self._pool = WorkerPool(self._batching.threads)
        for each in (settings, *map(settings.for_model, settings.models)):
            if each.device.startswith("cuda") and each.runtime == "native":
                choose_gpus(engine_options(each))  # a missing GPU stops the server at once

    @cached_property
    def _gpu_pool(self) -> WorkerPool:
        """A worker for each stream. They mostly wait, so they take no core from CPU models."""
        return WorkerPool(STREAMS_PER_GPU * len(find_gpus()[0]), "gpu")

    def load(self, name: str, version: int, directory: Path) -> Servable:
        settings = self._settings.for_model(name)
        started, succeeded = time.monotonic(), False
        try:
            parameters = self._parameters(settings, directory)
            model = load(directory, engine_options(settings))
            self._warm_up(model, settings)
            succeeded = True
        finally:
            self._metrics.loaded(name, directory, succeeded, time.monotonic() - started)
        for fault in model.disabled.values() if model.signatures else [NO_SIGNATURES]:
            log.warning("Version %d of %r: %s", version, name, fault)
        joins = settings.batching and (parameters is not None or not settings.enable_batching)
        schedulers = {}
        for key, signature in model.signatures.items():
            on_gpu = bool(signature.placement.gpus())
            schedulers[key] = SignatureScheduler(
                signature,
                self._gpu_pool if on_gpu else self._pool,
                parameters=parameters,
                batching=joins,
                cores=1 if on_gpu else settings.threads or self._pool.workers,
                limits=QueueLimits(settings.max_queued_requests, settings.max_queued_bytes),
                observer=self._metrics.batch_observer(name, version, key),
            )
            if joins and parameters is None and (reason := signature.unbatchable_reason):
                log.info("Requests to %r, signature %r, run one by one: %s", name, key, reason)
        return Servable(name, version, model, schedulers)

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


def engine_options(settings: Settings) -> Options:
    same = {f.name: getattr(settings, f.name) for f in fields(Options) if hasattr(settings, f.name)}
    tags = tuple(filter(None, settings.saved_model_tags.split(",")))
    return Options(**same, tags=tags or Options.tags)
