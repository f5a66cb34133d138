"""The server's own metrics."""

from collections.abc import Callable
from pathlib import Path
from time import monotonic, time

from app.context import RequestContext
from app.telemetry.metrics.loop_lag import watch_lag
from app.telemetry.metrics.series import (
    SIGNATURE,
    VERSION,
    Counter,
    Gauge,
    Histogram,
    exponential,
    families_of,
    forget,
)
from app.telemetry.metrics.tf_serving import TfServingMetrics
from engine.serving.batching import BatchReport
from engine.serving.lifecycle import State, VersionEvent

# For Triton's statistics, and not scraped. Each is by model and version.
LAST_INFERENCE = "last_inference"  # seconds since the epoch
FAILURES = "failures"  # requests, and their seconds
BATCHES = "batches"  # also by rows: batches, and their seconds

_FINE, _COARSE = (1, 1.5, 2, 2.5, 3.5, 5, 7.5), (1, 2.5, 5)
_SECONDS = [round(m * 10.0**e, 6) for e in range(-4, 2) for m in (_FINE if e < -1 else _COARSE)]
_MAX_EXACT_ROWS = 1024  # clients choose the sizes, so larger ones are rounded up
_ROWS = exponential(1, 2, 11)
_MAX_LABEL_LENGTH = 128
_OTHER_MODELS = "(other)"


class Metrics:
    def __init__(
        self,
        *,
        monitoring_path: str | None,
        max_unknown_models: int,
        is_model: Callable[[str], bool],
        memory_budget: int = 0,
    ) -> None:
        self.monitoring_path = monitoring_path  # where TensorFlow Serving's names are asked for
        self.memory_budget = memory_budget
        self.tf_serving = TfServingMetrics()
        # Requests pay for the second set of names only where somebody reads it.
        self.tf_serving_requests = self.tf_serving if monitoring_path is not None else None
        self._is_model, self._max_unknown_models = is_model, max_unknown_models
        self._unknown_models: set[str] = set()
        self._requests = Counter(
            "savedserve_requests_total", "Inference requests.", *SIGNATURE, "protocol", "method"
        )
        self._errors = Counter(
            "savedserve_errors_total", "Inference requests that failed.", *SIGNATURE, "code"
        )
        self._request_seconds = Histogram(
            "savedserve_request_seconds", "Time to answer, if it succeeded.", _SECONDS, *SIGNATURE
        )
        self._queue_seconds = Histogram(
            "savedserve_queue_seconds", "Time that a request waited to run.", _SECONDS, *SIGNATURE
        )
        self._compute_seconds = Histogram(
            "savedserve_compute_seconds", "Time that a batch ran.", _SECONDS, *SIGNATURE
        )
        self._batch_size = Histogram("savedserve_batch_size", "Rows in a batch.", _ROWS, *SIGNATURE)
        self._loads = Counter("savedserve_loads_total", "Attempts to load.", "model", "outcome")
        self.evictions = Counter(
            "savedserve_evictions_total", "Versions that left memory to make room.", "model"
        )
        self.held_back = Counter(
            "savedserve_held_back_total", "Versions that a guarded rollout refused.", "model"
        )
        self.refusals = Counter(
            "savedserve_config_refusals_total", "Edits and reload calls that were refused.", "file"
        )
        self.shadow_requests = Counter(
            "savedserve_shadow_requests_total", "Copies for a shadow.", *SIGNATURE, "outcome"
        )
        self.shadow_difference = Histogram(
            "savedserve_shadow_difference",
            "The largest absolute difference between a shadow's floats and the answer's.",
            [0, *exponential(1e-7, 10, 10)],
            *SIGNATURE,
        )
        self.shadow_seconds = Histogram(
            "savedserve_shadow_seconds",
            "Time to wait and run, of a copied request on each side: serving and shadow.",
            _SECONDS,
            *(*SIGNATURE, "side"),
        )
        self._loop_lag = Histogram(
            "savedserve_event_loop_lag_seconds", "How late timers fire, in all processes.", _SECONDS
        )
        self._last_inference = Gauge(LAST_INFERENCE, "", *VERSION)
        self._failures = Histogram(FAILURES, "", [], *VERSION)
        self._batches = Histogram(BATCHES, "", [], *VERSION, "rows")

    async def watch_event_loop(self) -> None:
        await watch_lag(self._loop_lag[()])

    def finish(self, context: RequestContext, code: str) -> None:
        seconds = monotonic() - context.started
        model = context.model if context.signature else self._model_label(context.model)
        if context.api:
            version, signature = context.version, context.signature
            self._requests[model, version, signature, context.protocol, context.api] += 1
            if signature:
                self._last_inference[model, version] = time()
            if code == "OK":
                self._request_seconds[model, version, signature].observe(seconds)
            else:
                self._errors[model, version, signature, code] += 1
                self._failures[model, version].observe(seconds)
        if context.examples and code == "OK":
            self.tf_serving.count_examples(model, context.examples)
        if self.tf_serving_requests:
            self.tf_serving_requests.finish(context, model, code, seconds)

    def _model_label(self, name: str) -> str:
        """Clients choose the names of absent models, so only so many become labels."""
        if not name or self._is_model(name):
            return name
        name = name[:_MAX_LABEL_LENGTH]
        if len(self._unknown_models) < self._max_unknown_models:
            self._unknown_models.add(name)
        return name if name in self._unknown_models else _OTHER_MODELS

    def batch_observer(
        self, model: str, version: int, signature: str
    ) -> Callable[[BatchReport], None]:
        labels, tf_serving = (model, version, signature), self.tf_serving_requests

        def observe(report: BatchReport) -> None:
            # Looked up each time: an idle signature has no series, and an eviction drops them.
            waited = self._queue_seconds[labels].observe
            for seconds in report.queue_seconds:
                waited(seconds)
            self._compute_seconds[labels].observe(report.compute_seconds)
            self._batch_size[labels].observe(rows := report.rows)
            if rows > _MAX_EXACT_ROWS:
                rows = 1 << (rows - 1).bit_length()
            self._batches[model, version, rows].observe(report.compute_seconds)
            if tf_serving:
                tf_serving.batch(report)

        return observe

    def loaded(self, model: str, directory: Path, succeeded: bool, seconds: float) -> None:
        self._loads[model, "success" if succeeded else "failure"] += 1
        self.tf_serving.loaded(directory, succeeded, seconds)

    def histograms(self) -> list[Histogram]:
        """An evicted version leaves these, where most series are. Its counters go on."""
        return [each for each in families_of(self) if isinstance(each, Histogram)]

    def version_changed(self, event: VersionEvent) -> None:
        if event.is_eviction:
            self.evictions[event.name,] += 1
            forget(self.histograms(), event.name, event.version)
        elif event.status.state is State.END:
            forget(families_of(self), event.name, event.version)
