"""The metrics as Prometheus text."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from app.telemetry.metrics.devices import device_metrics
from app.telemetry.metrics.recorder import Metrics
from app.telemetry.metrics.report import CPU_FALLBACKS, IN_FLIGHT, Report, report_of, summed
from app.telemetry.metrics.series import Counter, Histogram, Labels, families_of
from engine.serving.routing import Router

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SIGNATURE = ("model", "version", "signature")


class Exposition(Collector):
    """For one scrape. `others` are the reports of the server's other processes."""

    def __init__(self, metrics: Metrics, router: Router, others: Sequence[Report]) -> None:
        self._metrics, self._router, self._others = metrics, router, others

    def text(self) -> bytes:
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        metrics, servables = self._metrics, self._router.servables()
        report = summed([report_of(metrics, self._router), *self._others])
        families = families_of(metrics)
        if metrics.tf_serving_requests:
            families += families_of(metrics.tf_serving)
        for family in families:
            series = report[family.name]
            yield (
                _counter(family, series)
                if isinstance(family, Counter)
                else _histogram(family, series)
            )
        in_flight = GaugeMetricFamily(
            IN_FLIGHT,
            "Requests that wait or run. Each available signature has a series.",
            labels=_SIGNATURE,
        )
        fallbacks = CounterMetricFamily(
            CPU_FALLBACKS,
            "Work that the reference kernels took over from the CPU back end.",
            labels=(*_SIGNATURE, "reason"),
        )
        for name, metric in ((IN_FLIGHT, in_flight), (CPU_FALLBACKS, fallbacks)):
            for labels, (value,) in report[name].items():
                metric.add_metric(list(map(str, labels)), value)
        memory = GaugeMetricFamily(
            "savedserve_model_bytes",
            "The weights and tables of each available version.",
            labels=_SIGNATURE[:2],
        )
        for each in servables:
            memory.add_metric((each.name, str(each.version)), each.model.artifact.nbytes)
        yield from (in_flight, fallbacks, memory, *device_metrics(servables))


def _counter(family: Counter, series: Mapping[Labels, list[float]]) -> Metric:
    # The library would add `_total` to a counter's name, which TensorFlow Serving's lack.
    kind = "counter" if family.name.endswith("_total") else "unknown"
    metric = Metric(family.name.removesuffix("_total"), family.help, kind)
    for labels, (value,) in series.items():
        metric.add_sample(family.name, _named(family, labels), value)
    return metric


def _histogram(family: Histogram, series: Mapping[Labels, list[float]]) -> Metric:
    metric = Metric(family.name, family.help, "histogram")
    bounds = [*(f"{bound:g}" for bound in family.bounds), "+Inf"]
    for labels, (*buckets, total) in series.items():
        named, counts = _named(family, labels), list(accumulate(buckets))
        for bound, count in zip(bounds, counts, strict=True):
            metric.add_sample(f"{family.name}_bucket", {**named, "le": bound}, count)
        metric.add_sample(f"{family.name}_sum", named, total)
        metric.add_sample(f"{family.name}_count", named, counts[-1])
    return metric


def _named(family: Counter | Histogram, labels: Labels) -> dict[str, str]:
    return dict(zip(family.label_names, map(str, labels), strict=True))
