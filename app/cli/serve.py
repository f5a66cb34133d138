"""`savedserve serve`: prepares the process, then runs the server."""

import gc
import logging
import os
import runpy
import signal
from importlib.util import find_spec
from pathlib import Path

from app.about import version_line
from app.config.settings import SettingsError, read_settings
from app.telemetry import logs
from app.transports.open_files import raise_open_file_limit

log = logging.getLogger(__name__)


def main(arguments: list[str]) -> int:
    logs.start_logging()
    if {"--version", "--version=true", "--version=1"} & set(arguments):
        print(version_line())
        return 0
    for stop in (signal.SIGTERM, signal.SIGINT):  # until there are requests to drain
        signal.signal(stop, lambda *_: os._exit(0))
    try:
        with logs.held_back() as configure_logs:
            settings = read_settings(arguments, os.environ)
            configure_logs(settings.log_format, settings.log_level)
    except SettingsError as error:
        log.error("%s", error)
        return 2
    _configure_native_libraries()
    raise_open_file_limit()
    gc.disable()  # importing makes next to no garbage

    import uvloop

    from app.server.interpreter import tune_interpreter
    from app.server.life import run
    from engine.compile.isolation import Nursery

    tune_interpreter()
    gc.enable()
    nursery = Nursery()
    nursery.fork_now()
    status = uvloop.new_event_loop().run_until_complete(run(settings, nursery))
    logging.shutdown()
    os._exit(status)  # a thread may be deep in a load, or in a call that nobody waits for


def _configure_native_libraries() -> None:
    """These are read when NumPy is imported, which importing `engine` would do first."""
    package = find_spec("engine")
    assert package and package.origin
    cpus = runpy.run_path(str(Path(package.origin).parent / "system/cgroups.py"))[
        "available_cpus"
    ]()
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(name, str(cpus))
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # the least: idle threads sleep
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Clearing huge pages for a load's weights stalls other requests, and speeds up no model.
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
