"""Where each signature runs, and what has left a back end."""

from collections.abc import Iterator, Mapping

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from engine import Signature

_LABELS = ("model", "version", "signature")


def device_metrics(signatures: Mapping[tuple[str, str, str], Signature]) -> Iterator[Metric]:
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
    cpu_fallbacks = CounterMetricFamily(
        "savedserve_cpu_fallbacks",
        "Work that the reference kernels took over from the CPU back end.",
        labels=(*_LABELS, "reason"),
    )
    for labels, signature in signatures.items():
        placement = signature.placement
        for device in placement.gpus() or ["cpu" if signature.plan else "tensorflow"]:
            devices.add_metric((*labels, device), 1)
        if placement.gpu_calls:
            calls.add_metric(labels, placement.gpu_calls)
        for reason, count in dict(placement.fallbacks).items():
            fallbacks.add_metric((*labels, reason), count)
        for cause, count in dict(placement.cpu_fallbacks).items():
            cpu_fallbacks.add_metric((*labels, cause), count)
    yield from (devices, calls, fallbacks, cpu_fallbacks)
