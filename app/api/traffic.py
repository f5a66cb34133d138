"""The counts behind the status page's charts: all processes', added up for each version."""

from collections.abc import Iterator, Sequence
from operator import add
from typing import Any

from app.service import Service
from app.telemetry.metrics.report import Report, report_of, summed
from app.telemetry.metrics.series import Histogram, families_of

# The page's name for each metric, and the label by which it stays split.
_SHOWN = {
    "savedserve_requests_total": ("requests", ""),
    "savedserve_errors_total": ("errors", ""),
    "savedserve_request_seconds": ("latency", ""),
    "savedserve_batch_size": ("batch", ""),
    "savedserve_shadow_requests_total": ("shadow", "outcome"),
    "savedserve_shadow_difference": ("difference", ""),
    "savedserve_shadow_seconds": ("shadow_latency", "side"),
}


def traffic(service: Service, others: Sequence[Report]) -> dict[str, Any]:
    """Counts since each version's load, which the page turns into rates. Runs on any thread."""
    report = summed([report_of(service.metrics, service.router), *others])
    bounds, sums = {}, dict[tuple[str, str], dict[str, list[float]]]()
    for family in families_of(service.metrics):
        if family.name not in _SHOWN:
            continue
        shown, split = _SHOWN[family.name]
        if isinstance(family, Histogram):
            bounds[shown] = list(family.bounds)
        for labels, values in report.get(family.name, {}).items():
            key = f"{shown}.{labels[family.label_names.index(split)]}" if split else shown
            held = sums.setdefault((labels[0], str(labels[1])), {})
            held[key] = list(map(add, held[key], values)) if key in held else values
    counts = [
        {"model": model, "version": version, "counts": flat}
        for (model, version), held in sums.items()
        if (flat := dict(_flat(held)))
    ]
    return {"bounds": bounds, "traffic": counts}


def _flat(series: dict[str, list[float]]) -> Iterator[tuple[str, float]]:
    """A histogram becomes `name.0`, `name.1` and so on, and `name.sum`. Zeros are left out."""
    for key, (*buckets, total) in series.items():
        yield from ((f"{key}.{place}", count) for place, count in enumerate(buckets) if count)
        if total:
            yield f"{key}.sum" if buckets else key, total
