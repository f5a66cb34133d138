"""One scrape."""

from collections.abc import Iterable, Iterator, Sequence

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from app.telemetry.metrics.devices import device_metrics
from app.telemetry.metrics.recorder import Metrics
from app.telemetry.metrics.report import CPU_FALLBACKS, IN_FLIGHT, Report, report_of, summed
from app.telemetry.metrics.series import SIGNATURE, Counter, Gauge, Histogram, families_of
from app.telemetry.metrics.state import state_metrics
from app.telemetry.metrics.text import lines
from engine.serving.routing import Router

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_OF_SCHEDULERS = (
    Gauge(IN_FLIGHT, "Requests that wait or run, for each signature in memory.", *SIGNATURE),
    Counter(
        CPU_FALLBACKS,
        "Work that the reference kernels took over from the CPU back end.",
        *(*SIGNATURE, "reason"),
    ),
)


class Exposition:
    """`others` are the reports of the server's other processes."""

    def __init__(
        self,
        metrics: Metrics,
        router: Router,
        others: Sequence[Report],
        refused_files: Iterable[str],
    ) -> None:
        self._metrics, self._router, self._others = metrics, router, others
        # On the event loop: a thread could count an evicted version beside its successor.
        self._state = state_metrics(metrics, router, refused_files)

    def text(self) -> bytes:
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        return "".join(self._lines()).encode(errors="replace") + generate_latest(registry)

    def _lines(self) -> Iterator[str]:
        metrics, servables = self._metrics, self._router.servables()
        report = summed([report_of(metrics, self._router), *self._others])
        families = [*families_of(metrics), *_OF_SCHEDULERS]
        if metrics.tf_serving_requests:
            families += families_of(metrics.tf_serving)
        dormant = {(each.name, each.version) for each in servables if each.is_dormant}
        for family in families:
            if family.help:
                series = report[family.name]
                if isinstance(family, Histogram):  # other processes may not have dropped them yet
                    series = {k: each for k, each in series.items() if k[:2] not in dormant}
                yield from lines(family, series)
        for each in (*self._state, *device_metrics(servables)):
            yield from lines(each, {labels: [value] for labels, value in each.items()})
