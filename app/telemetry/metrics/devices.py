"""Where each signature runs, and what has left a GPU."""

from collections.abc import Iterable, Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from engine.serving.routing import Servable

_LABELS = ("model", "version", "signature")


def device_metrics(servables: Iterable[Servable]) -> Iterator[Metric]:
    devices = GaugeMetricFamily(
        "savedserve_model_device",
        "1 for each device that a signature's batches go to.",
        labels=(*_LABELS, "device"),
    )
    calls = CounterMetricFamily(
        "savedserve_gpu_calls", "Calls of a region that a GPU answered.", labels=_LABELS
    )
    fallbacks = CounterMetricFamily(
        "savedserve_gpu_fallbacks",
        "Work that left a GPU, at load or in a call.",
        labels=(*_LABELS, "reason"),
    )
    signatures = {
        (each.name, str(each.version), name): signature
        for each in servables
        for name, signature in each.model.signatures.items()
    }
    for labels, signature in signatures.items():
        placement = signature.placement
        for device in placement.gpus() or ["cpu" if signature.plan else "tensorflow"]:
            devices.add_metric((*labels, device), 1)
        if placement.gpu_calls:
            calls.add_metric(labels, placement.gpu_calls)
        for reason, count in dict(placement.fallbacks).items():
            fallbacks.add_metric((*labels, reason), count)
    yield from (devices, calls, fallbacks)
