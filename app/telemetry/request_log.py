"""Writes a sample of the answered requests to files that can serve as warm-up records."""

import logging
import queue
import random
import threading
import time
from collections.abc import Callable
from functools import partial

from app.config.files import LogConfig
from app.context import RequestContext
from app.protos import serving
from app.telemetry.log_files import LogFiles
from engine.protos import Message

log = logging.getLogger(__name__)
_MAX_WAITING = 256  # beyond this the disk is too slow, and records are dropped


class RequestLog:
    def __init__(self, files: LogFiles) -> None:
        self.configs: dict[str, LogConfig] = {}
        self._waiting: queue.Queue[Callable[[], None]] = queue.Queue(_MAX_WAITING)
        self._files = files
        self._last_fault = ""
        threading.Thread(target=self._work, name="request-log", daemon=True).start()

    def samples(self, context: RequestContext) -> bool:
        config = self.configs.get(context.model)
        return config is not None and random.random() < config.sampling_rate

    def close(self) -> None:
        self._waiting.join()

    def add(self, context: RequestContext, fill: Callable[[Message], None]) -> None:
        if not self._waiting.full():
            self._waiting.put(partial(self._write, context, self.configs[context.model], fill))

    def _work(self) -> None:
        while True:
            try:
                self._waiting.get()()
            except Exception as error:
                if repr(error) != self._last_fault:
                    log.error("A request could not be logged: %s", error)
                self._last_fault = repr(error)
            self._waiting.task_done()

    def _write(
        self, context: RequestContext, config: LogConfig, fill: Callable[[Message], None]
    ) -> None:
        version = {"value": context.version}
        spec = {"name": context.model, "version": version, "signature_name": context.signature}
        record = serving("PredictionLog")(
            log_metadata={
                "model_spec": spec,
                "sampling_config": {"sampling_rate": config.sampling_rate},
                "timestamp_secs": int(time.time()),
            }
        )
        fill(record)
        self._files.append(config.filename_prefix, context.model, record.SerializeToString())
