"""The metrics as Prometheus text."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from app.telemetry.metrics.devices import device_metrics
from app.telemetry.metrics.recorder import Metrics
from app.telemetry.metrics.series import Counter, Histogram, families_of
from engine.serving.routing import Router

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Exposition(Collector):
    def __init__(self, metrics: Metrics, router: Router) -> None:
        self._metrics, self._router = metrics, router
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def text(self) -> bytes:
        """May run on any thread: each collection is copied in one step before it is read."""
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        metrics = self._metrics
        families = families_of(metrics)
        if metrics.tf_serving_requests:
            families += families_of(metrics.tf_serving)
        for family in families:
            yield _counter(family) if isinstance(family, Counter) else _histogram(family)
        in_flight = GaugeMetricFamily(
            "savedserve_requests_in_flight",
            "Requests that wait or run. Each available signature has a series.",
            labels=("model", "version", "signature"),
        )
        memory = GaugeMetricFamily(
            "savedserve_model_bytes",
            "The weights and tables of each available version.",
            labels=("model", "version"),
        )
        signatures = {}
        for servable in self._router.servables():
            version = servable.name, str(servable.version)
            memory.add_metric(version, servable.model.artifact.nbytes)
            for name, scheduler in servable.schedulers.items():
                in_flight.add_metric((*version, name), scheduler.in_flight)
                signatures[*version, name] = scheduler.signature
        yield from (in_flight, memory, *device_metrics(signatures))


def _counter(family: Counter) -> Metric:
    # The library would add `_total` to a counter's name, which TensorFlow Serving's lack.
    kind = "counter" if family.name.endswith("_total") else "unknown"
    metric = Metric(family.name.removesuffix("_total"), family.help, kind)
    for labels, value in family.copy().items():
        metric.add_sample(family.name, _named(family, labels), value)
    return metric


def _histogram(family: Histogram) -> Metric:
    metric = Metric(family.name, family.help, "histogram")
    bounds = [*(f"{bound:g}" for bound in family.bounds), "+Inf"]
    for labels, buckets in family.copy().items():
        named, counts = _named(family, labels), list(accumulate(buckets.counts))
        for bound, count in zip(bounds, counts, strict=True):
            metric.add_sample(f"{family.name}_bucket", {**named, "le": bound}, count)
        metric.add_sample(f"{family.name}_sum", named, buckets.total)
        metric.add_sample(f"{family.name}_count", named, counts[-1])
    return metric


def _named(family: Counter | Histogram, labels: tuple[object, ...]) -> dict[str, str]:
    return dict(zip(family.label_names, map(str, labels), strict=True))
