"""The metrics as Prometheus text."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from app.metrics.devices import device_metrics
from app.metrics.series import Counter, Histogram, families_of
from app.service import Service

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Exposition(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def text(self) -> bytes:
        """May run on any thread: each collection is copied in one step before it is read."""
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        metrics = self._service.metrics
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
        repository = self._service.repository
        lanes = {
            (name, str(servable.version), signature): lane
            for name in repository.names()
            for servable in repository.available(name)
            for signature, lane in servable.lanes.items()
        }
        for labels, lane in lanes.items():
            in_flight.add_metric(labels, lane.in_flight)
        yield in_flight
        yield from device_metrics({key: lane.signature for key, lane in lanes.items()})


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
