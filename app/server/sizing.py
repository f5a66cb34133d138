"""How many processes and threads a server has."""

from dataclasses import replace

from app.config.settings import Settings
from app.server.loading import engine_options
from engine.compile.devices import choose_gpus
from engine.system.cgroups import available_cpus

# On a recommender, one event loop keeps about this many busy. More processes would dilute batches.
_CPUS_PER_PROCESS = 8


def sized(settings: Settings) -> Settings:
    """With `processes` and `threads` settled. Raises LoadError if a demanded GPU is missing."""
    cpus, every = available_cpus(), (settings, *map(settings.for_model, settings.models))
    for each in every:
        if each.device.startswith("cuda") and each.runtime == "native":
            choose_gpus(engine_options(each))
    processes = settings.processes or max(cpus // _CPUS_PER_PROCESS, 1)
    if not settings.processes and processes > 1:
        # The first process would answer for every model, and the others only pass requests on.
        is_owned = settings.runtime != "native" or choose_gpus(engine_options(settings))
        processes = 1 if is_owned else processes
    threads = settings.threads or (max(cpus // processes, 1) if processes > 1 else 0)
    return replace(settings, processes=processes, threads=threads)
