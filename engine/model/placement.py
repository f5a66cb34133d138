"""Chooses the back ends for a model."""

from engine.backends.base import Backend
from engine.backends.cpu import CpuBackend
from engine.cpus import available_cpus
from engine.model.options import Options


def choose_backends(options: Options) -> list[Backend]:
    if options.device == "reference":
        return []
    return [CpuBackend(options.threads or available_cpus())]
