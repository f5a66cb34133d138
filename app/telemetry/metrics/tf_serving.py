"""TensorFlow Serving's metrics under its names, so that its dashboards keep working."""

from pathlib import Path

from app.context import RequestContext
from app.telemetry.metrics.series import Counter, Histogram, exponential, families_of
from engine.serving.batching import BatchReport

_SERVING = ":tensorflow:serving:"
_BATCHING = f"{_SERVING}batching_session:"
_LOADER = ":tensorflow:cc:saved_model:"
_MICROS = exponential(10, 1.8, 33)
_SIZES = exponential(1, 2, 14)
_GRPC_COUNTED = ("predict", "classify", "regress")


class TfServingMetrics:
    def __init__(self) -> None:
        self._count = Counter(f"{_SERVING}request_count", "Requests.", "model_name", "status")
        self._latency = Histogram(
            f"{_SERVING}request_latency",
            "Microseconds to answer.",
            _MICROS,
            *("model_name", "API", "entrypoint"),
        )
        self._runtime = Histogram(
            f"{_SERVING}runtime_latency",
            "Microseconds in the queue and the model.",
            _MICROS,
            *("model_name", "API", "runtime"),
        )
        self._warmup_latency = Histogram(
            f"{_SERVING}model_warmup_latency",
            "Microseconds of warm-up.",
            _MICROS,
            *("model_path", "status"),
        )
        self._warmup_records = Counter(
            f"{_SERVING}model_warmup_records_read", "Warm-up records.", "model_path", "status"
        )
        self._example_counts = Histogram(
            f"{_SERVING}request_example_counts", "Examples in a MultiInference.", _SIZES, "model"
        )
        self._examples = Counter(
            f"{_SERVING}request_example_count_total", "Examples in MultiInference.", "model"
        )
        self._queuing = Histogram(
            f"{_BATCHING}queuing_latency",
            "Microseconds in the queue.",
            exponential(100, 1.2, 52),
            "thread_pool_name",
        )
        self._input_size = Histogram(f"{_BATCHING}input_batch_size", "Rows asked for.", _SIZES)
        self._processed_size = Histogram(f"{_BATCHING}processed_batch_size", "Rows run.", _SIZES)
        self._padding = Histogram(
            f"{_BATCHING}padding_size", "Rows added.", _SIZES, "execution_batch_size"
        )
        self._batches = Counter(f"{_BATCHING}wrapped_run_count", "Batches run.")
        self._runs = Counter(":tensorflow:core:graph_runs", "Calls of a model.")
        self._run_time = Counter(":tensorflow:core:graph_run_time_usecs", "Their microseconds.")
        self._loads = Counter(f"{_LOADER}load_attempt_count", "Loads.", "model_path", "status")
        self._load_time = Counter(f"{_LOADER}load_latency", "Their microseconds.", "model_path")

    def finish(self, context: RequestContext, model: str, code: str, seconds: float) -> None:
        api, entrypoint = context.api, "REST"
        if context.protocol == "grpc":
            if api not in _GRPC_COUNTED:
                return
            api, entrypoint = api.capitalize(), "GRPC"
        elif api == "infer":
            return
        self._count[model, code] += 1
        if code == "OK":
            self._latency[model, api, entrypoint].observe(seconds * 1e6)

    def ran(self, context: RequestContext, seconds: float) -> None:
        api = context.api.title().replace("_", "")
        self._runtime[context.model, api, "TF1"].observe(seconds * 1e6)

    def batch(self, report: BatchReport) -> None:
        for seconds in report.queue_seconds:
            self._queuing["",].observe(seconds * 1e6)
        processed, micros = report.rows + report.padding, round(report.compute_seconds * 1e6)
        self._input_size[()].observe(report.rows)
        self._processed_size[()].observe(processed)
        # Without padding, every size would be a series of zeros.
        if report.padding or processed & (processed - 1) == 0:
            self._padding[processed,].observe(report.padding)
        self._batches[()] += 1
        self._runs[()] += 1
        self._run_time[()] += micros

    def count_examples(self, model: str, count: int) -> None:
        self._example_counts[model,].observe(count)
        self._examples[model,] += count

    def loaded(self, directory: Path, succeeded: bool, seconds: float) -> None:
        self._loads[directory, "success" if succeeded else "fail"] += 1
        self._load_time[directory,] += round(seconds * 1e6)

    def warmed(self, directory: Path, code: str, records: int, seconds: float) -> None:
        self._warmup_latency[directory, code].observe(seconds * 1e6)
        self._warmup_records[directory, code] += records

    def counter_total(self, name: str) -> int:
        """`name` may be spelled as TensorFlow does inside, with slashes. 0 if it is unknown."""
        named = (f for f in families_of(self) if f.name == name.replace("/", ":"))
        return int(sum(sum(list(f.values())) for f in named if isinstance(f, Counter)))
