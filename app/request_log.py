"""Writes a sample of the answered requests to files that can serve as warm-up records."""

import logging
import queue
import random
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from app.call import Call
from app.log_files import LogFiles
from app.protos import serving
from engine.protos import Message
from engine.protos.tensors import fill_proto
from engine.runtime.signature import Tensors

log = logging.getLogger(__name__)
_MAX_WAITING = 256  # beyond this the disk is too slow, and records are dropped


class LogConfig(NamedTuple):
    filename_prefix: str
    sampling_rate: float


class RequestLog:
    def __init__(self, max_bytes: int) -> None:
        self.configs: dict[str, LogConfig] = {}
        self._waiting: queue.Queue[Callable[[], None]] = queue.Queue(_MAX_WAITING)
        self._files = LogFiles(max_bytes)
        self._last_fault = ""
        threading.Thread(target=self._work, name="request-log", daemon=True).start()

    def samples(self, call: Call) -> bool:
        config = self.configs.get(call.model)
        return config is not None and random.random() < config.sampling_rate

    def add_predict(
        self, call: Call, inputs: Tensors, output_filter: Sequence[str], outputs: Tensors
    ) -> None:
        def fill(record: Message) -> None:
            request, response = record.predict_log.request, record.predict_log.response
            request.output_filter.extend(output_filter)
            for message, protos, arrays in (
                (request, request.inputs, inputs),
                (response, response.outputs, outputs),
            ):
                message.model_spec.CopyFrom(record.log_metadata.model_spec)
                for alias, array in arrays.items():
                    fill_proto(protos[alias], array, as_content=True)

        self._add(call, fill)

    def add_messages(self, call: Call, kind: str, request: Message, response: Message) -> None:
        def fill(record: Message) -> None:
            getattr(record, kind).request.CopyFrom(request)
            getattr(record, kind).response.CopyFrom(response)

        self._add(call, fill)

    def close(self) -> None:
        self._waiting.join()

    def _add(self, call: Call, fill: Callable[[Message], None]) -> None:
        if not self._waiting.full():
            self._waiting.put(partial(self._write, call, self.configs[call.model], fill))

    def _work(self) -> None:
        while True:
            try:
                self._waiting.get()()
            except Exception as error:
                if repr(error) != self._last_fault:
                    log.error("A request could not be logged: %s", error)
                self._last_fault = repr(error)
            self._waiting.task_done()

    def _write(self, call: Call, config: LogConfig, fill: Callable[[Message], None]) -> None:
        version = {"value": call.version}
        spec = {"name": call.model, "version": version, "signature_name": call.signature}
        record = serving("PredictionLog")(
            log_metadata={
                "model_spec": spec,
                "sampling_config": {"sampling_rate": config.sampling_rate},
                "timestamp_secs": int(time.time()),
            }
        )
        fill(record)
        self._files.append(config.filename_prefix, call.model, record.SerializeToString())
