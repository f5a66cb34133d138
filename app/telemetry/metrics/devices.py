"""Where each signature runs, in which precision, and what has left a GPU."""

from collections.abc import Iterable

from app.telemetry.metrics.series import SIGNATURE, Counter, Gauge
from engine.serving.routing import Servable


def device_metrics(servables: Iterable[Servable]) -> list[Counter]:
    devices = Gauge(
        "savedserve_model_device",
        "1 for each device that a signature's batches go to.",
        *(*SIGNATURE, "device"),
    )
    calls = Counter(
        "savedserve_gpu_calls_total", "Calls of a region that a GPU answered.", *SIGNATURE
    )
    fallbacks = Counter(
        "savedserve_gpu_fallbacks_total",
        "Work that left a GPU, at load or in a call.",
        *(*SIGNATURE, "reason"),
    )
    precisions = Gauge(
        "savedserve_model_precision",
        "1 for the precision that a signature runs in, if a lower one is wanted.",
        *(*SIGNATURE, "wanted", "precision"),
    )
    errors = Gauge(
        "savedserve_precision_error",
        "An output's error against float32, as measured at the load.",
        *(*SIGNATURE, "output"),
    )
    drift = Gauge(
        "savedserve_gpu_drift_ratio",
        "The most that a GPU's precision has moved an output from float32, in the checks.",
        *SIGNATURE,
    )
    signatures = {
        (each.name, each.version, name): signature
        for each in servables
        for name, signature in each.model.signatures.items()
    }
    for labels, signature in signatures.items():
        placement = signature.placement
        for device in placement.gpus() or ["cpu" if signature.plan else "tensorflow"]:
            devices[*labels, device] = 1
        if placement.gpu_calls:
            calls[labels] = placement.gpu_calls
        if placement.drift:
            drift[labels] = placement.drift
        for reason, count in dict(placement.fallbacks).items():
            fallbacks[*labels, reason] = count
        if precision := signature.precision:
            precisions[*labels, precision.wanted, precision.in_use] = 1
            for alias, measured in precision.errors.items():
                errors[*labels, alias] = measured.error
    return [devices, calls, fallbacks, drift, precisions, errors]
