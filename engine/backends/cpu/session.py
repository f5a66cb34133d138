"""A session whose runs can be stopped, and whose working memory can be given back."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from engine import limits
from engine.backends.cpu.elastic import ElasticSession
from engine.backends.cpu.onnx_graph import STOP_NAME, OnnxGraph
from engine.backends.cpu.runtime import onnxruntime
from engine.backends.cpu.sharing import SharedSession
from engine.dtypes import Array

_GO_ON = np.zeros(1, np.float32)


class Session:
    def __init__(self, session: Any, graph: OnnxGraph, threads: int) -> None:
        self._session = session
        is_shared = threads > 1 and not isinstance(session, ElasticSession)
        self._run = (SharedSession(session, threads) if is_shared else session).run
        self._inputs = [f"in{position}" for position in range(len(graph.inputs))]
        self._outputs = [f"out{position}" for position in range(len(graph.outputs))]
        self._has_stop = graph.has_stop
        self._smallest = [
            ([size if isinstance(size, int) else 0 for size in shape or ()], value.dtype)
            for value, shape in graph.inputs
        ]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        feeds, call = self._feeds(inputs), limits.cancellation.get()
        if call is None:
            return self._run(self._outputs, feeds, None)
        options = onnxruntime.RunOptions()
        if self._has_stop:
            feeds[STOP_NAME] = _GO_ON.copy()

        def interrupt() -> None:
            options.terminate = True  # read between kernels
            if self._has_stop:
                feeds[STOP_NAME][0] = 1

        call.interrupt = interrupt
        try:
            if call.requested:
                limits.check_deadline()
            return self._run(self._outputs, feeds, options)
        finally:
            call.interrupt = None

    def shrink(self) -> None:
        """The arena shrinks only as a run ends. This one is stopped before its first kernel."""
        options = onnxruntime.RunOptions()
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        options.terminate = True
        feeds = self._feeds([np.zeros(*form) for form in self._smallest])
        with suppress(onnxruntime.capi.onnxruntime_pybind11_state.Fail):
            self._session.run(self._outputs, feeds, options)

    def _feeds(self, inputs: Sequence[Array]) -> dict[str, Array]:
        feeds = dict(zip(self._inputs, inputs, strict=True))
        if self._has_stop:
            feeds[STOP_NAME] = _GO_ON
        return feeds
