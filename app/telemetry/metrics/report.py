"""One process's counts as plain data, which add up over the server's processes."""

from collections.abc import Iterable
from operator import add

from app.telemetry.metrics.recorder import LAST_INFERENCE, Metrics
from app.telemetry.metrics.series import Counter, Labels, families_of
from engine.serving.routing import Router

# By metric, then by labels: a counter's value, or a histogram's counts and then its sum.
Report = dict[str, dict[Labels, list[float]]]
IN_FLIGHT, CPU_FALLBACKS = "savedserve_requests_in_flight", "savedserve_cpu_fallbacks_total"


def report_of(metrics: Metrics, router: Router) -> Report:
    """May run on any thread: each collection is copied in one step before it is read."""
    report: Report = {IN_FLIGHT: {}, CPU_FALLBACKS: {}}
    for family in families_of(metrics) + families_of(metrics.tf_serving):
        if isinstance(family, Counter):
            report[family.name] = {labels: [value] for labels, value in family.copy().items()}
        else:
            report[family.name] = {
                k: [*each.counts, each.total] for k, each in family.copy().items()
            }
    for servable in router.servables():
        for name, scheduler in servable.schedulers.items():
            labels = servable.name, servable.version, name
            report[IN_FLIGHT][labels] = [scheduler.in_flight]
            for reason, count in dict(scheduler.signature.placement.cpu_fallbacks).items():
                report[CPU_FALLBACKS][*labels, reason] = [count]
    return report


def summed(reports: Iterable[Report]) -> Report:
    total: Report = {}
    for report in reports:
        for name, series in report.items():
            sums, merge = total.setdefault(name, {}), max if name == LAST_INFERENCE else add
            for labels, values in series.items():
                sums[labels] = list(map(merge, sums[labels], values)) if labels in sums else values
    return total
