"""Triton's statistics: each version's metrics, added up over signatures and processes."""

from collections import defaultdict
from typing import Any

from app.context import Target
from app.service import Service
from app.telemetry.metrics.recorder import BATCHES, FAILURES, LAST_INFERENCE
from app.telemetry.metrics.report import Report, report_of, summed
from engine.errors import InvalidInput, NotFound
from engine.serving.routing import Router

_Version = tuple[str, int]
_Total = tuple[float, float]  # of a histogram: how many values, and their sum
_HISTOGRAMS = {
    "success": "savedserve_request_seconds",
    "fail": FAILURES,
    "queue": "savedserve_queue_seconds",
    "compute_infer": "savedserve_compute_seconds",
}
_ZERO = {"count": 0, "ns": 0}
_NO_COPIES = {"compute_input": _ZERO, "compute_output": _ZERO}  # all is in compute_infer
_NO_CACHE = {"cache_hit": _ZERO, "cache_miss": _ZERO}


async def model_statistics(service: Service, target: Target) -> dict[str, Any]:
    """Without a name, of every model. It takes no lease, and so loads nothing."""
    versions = _versions(service.router, target)
    others = await service.other_reports()
    report = summed([report_of(service.metrics, service.router), *others])
    times = {kind: _totals(report, name) for kind, name in _HISTOGRAMS.items()}
    sizes, batches = _totals(report, "savedserve_batch_size"), _batches(report)
    return {
        "model_stats": [
            {
                "name": key[0],
                "version": str(key[1]),
                "last_inference": int(report[LAST_INFERENCE].get(key, [0])[0] * 1000),
                "inference_count": int(sizes[key][1]),
                "execution_count": int(sizes[key][0]),
                "inference_stats": {kind: _duration(*each[key]) for kind, each in times.items()}
                | _NO_COPIES
                | _NO_CACHE,
                "batch_stats": batches[key],
            }
            for key in versions
        ]
    }


def _versions(router: Router, target: Target) -> list[_Version]:
    name, version, label = target
    if target == Target(""):
        return [(name, v) for name in router.names() for v in router.routes(name).available]
    routes = router.routes(name)
    if label is not None and (version := routes.labels.get(label)) is None:
        raise InvalidInput(f"Model {name!r} has no label {label!r}, only {sorted(routes.labels)}.")
    if versions := [(name, each) for each in routes.available if version in (None, each)]:
        return versions
    which = "version" if version is None else f"version {version}"
    raise NotFound(f"Model {name!r} has no available {which}; its status says why.")


def _totals(report: Report, histogram: str) -> defaultdict[_Version, _Total]:
    totals = defaultdict[_Version, _Total](lambda: (0, 0))
    for labels, (*buckets, total) in report[histogram].items():
        count, earlier = totals[labels[:2]]
        totals[labels[:2]] = count + sum(buckets), earlier + total
    return totals


def _batches(report: Report) -> defaultdict[_Version, list[dict[str, Any]]]:
    batches = defaultdict[_Version, list[dict[str, Any]]](list)
    for (name, version, rows), (count, seconds) in sorted(report[BATCHES].items()):
        computed = _duration(count, seconds)
        batches[name, version].append({"batch_size": rows, "compute_infer": computed} | _NO_COPIES)
    return batches


def _duration(count: float, seconds: float) -> dict[str, int]:
    return {"count": int(count), "ns": round(seconds * 1e9)}
