"""Chooses the back ends for a model. Without a GPU, nothing of the CUDA back end is imported."""

from __future__ import annotations

import ctypes
import logging
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from engine.backends.base import Backend
from engine.backends.cpu import CpuBackend
from engine.errors import EngineError, LoadError
from engine.ir.weights import WeightStore
from engine.runtime.options import Options
from engine.runtime.placement import Placement
from engine.runtime.plan import Step
from engine.runtime.signature import Signature
from engine.system.cgroups import available_cpus

if TYPE_CHECKING:
    from engine.backends.cuda import CudaBackend, Gpu

log = logging.getLogger(__name__)
DRIVER = "libcuda.so.1"
_TRIAL_ROWS = (4, 1)  # one row has a layout all its own
_LARGE_ROWS = (64, 1024)  # for `auto`, before it gives a GPU up
_TRIAL_SECONDS = 60.0
_ODD_STEPS = 5  # a sequence of a round length is traced in a way that fits only round ones
_IMAGE_RANK = 4
_demanded: set[Gpu] = set()


def host_backends(options: Options, placement: Placement, store: WeightStore) -> list[Backend]:
    if options.device == "reference":
        return []
    return [CpuBackend(options.threads or available_cpus(), placement, store)]


@cache
def find_gpus() -> tuple[list[Gpu], str]:
    """The machine's GPUs, or what is missing."""
    missing = []
    try:
        ctypes.CDLL(DRIVER)
    except OSError:
        missing.append(f"NVIDIA's driver ({DRIVER}) is not installed")
    if find_spec("cupy") is None:
        missing.append("CuPy is not installed (it comes with the extras cuda12 and cuda13)")
    if missing:
        return [], ", and ".join(missing)
    try:
        from engine.backends.cuda import visible_gpus

        return visible_gpus(), "CUDA sees no device"
    except (ImportError, OSError, RuntimeError) as error:
        return [], f"CUDA cannot start: {error}"


@cache
def _log_once(missing: str) -> None:
    log.info("Models run on the CPU: %s", missing)


def choose_gpus(options: Options) -> list[Gpu]:
    """Raises LoadError if the options insist on a GPU that is not there."""
    if options.device in ("cpu", "reference"):
        return []
    gpus, missing = find_gpus()
    if not gpus:
        if options.device != "auto":
            raise LoadError(f"The device is {options.device!r}, but {missing}.")
        _log_once(missing)
    if listed := options.device.partition(":")[2]:
        wanted = dict.fromkeys(map(int, listed.split(",")))
        if max(wanted) >= len(gpus):
            names = ", ".join(gpu.name for gpu in gpus)
            raise LoadError(f"The device is {options.device!r}, but CUDA sees only {names}.")
        gpus = [gpus[index] for index in wanted]
    for gpu in gpus:
        gpu.limit = int(gpu.capacity * (options.per_process_gpu_memory_fraction or 1))
    if options.device != "auto":
        _demanded.update(gpus)
    return gpus


def has_lost_a_demanded_gpu() -> bool:
    """Only a restart brings it back."""
    return any(gpu.retired for gpu in tuple(_demanded))


def gpu_backend(options: Options, placement: Placement, stateful: bool) -> CudaBackend | None:
    gpus = choose_gpus(options)
    if not gpus:
        if options.device == "auto":
            placement.fallbacks["no_gpu"] += 1
        return None
    from engine.backends.cuda import CudaBackend

    if stateful:  # its calls run one at a time, so replicas would only take memory
        gpus = sorted(gpus, key=lambda gpu: gpu.retired)[:1]
    return CudaBackend(gpus, options.precision, placement, only_if_faster=options.device == "auto")


def try_out(signature: Signature, backend: CudaBackend) -> None:
    """Run made-up inputs, on which each region checks itself against the CPU.

    A region that they do not reach does so on its first requests instead.
    """
    from engine.backends.cuda.region import CHECKS
    from engine.compile.breakdown import every_step, ops_by_backend
    from engine.compile.sample_inputs import Recipe, find_recipe
    from engine.compile.warmup import rehearsal

    assert signature.plan
    by_backend = ops_by_backend(signature.plan)
    if ops := sorted(
        {op for name, ops in by_backend.items() if name != backend.name for op in ops}
    ):
        signature.placement.fell_back("op", f"these ops run on the host: {', '.join(ops)}")
    on_host = (step for step in every_step(signature.plan) if step.backend != backend.name)
    signature.placement.has_host_work = any(map(_is_work, on_host))
    if signature.stateful or not backend.route.regions:
        return
    backend.route.open = False
    try:
        recipe = find_recipe(signature)
    except EngineError:
        return
    finally:
        backend.route.open = True
    route, fallbacks = backend.route, signature.placement.fallbacks

    def try_on(rows: int, recipe: Recipe = recipe) -> None:
        for seed in range(CHECKS):
            doubts = route.doubts
            with rehearsal(_TRIAL_SECONDS), suppress(EngineError):
                signature(recipe.inputs(rows, seed))
            if route.doubts == doubts:
                return

    def has_lost() -> bool:
        return fallbacks["slower"] > 0 and not route.programs

    for rows in _TRIAL_ROWS:
        try_on(rows)
    for rows in _LARGE_ROWS:
        if has_lost():
            try_on(rows)
    route.open &= not has_lost()
    if route.open and any(
        len(s.shape) < _IMAGE_RANK and None in s.shape[1:] for s in recipe.specs.values() if s.shape
    ):
        for rows in _TRIAL_ROWS:
            try_on(rows, replace(recipe, length=recipe.length + _ODD_STEPS))
    signature.placement.gpu_calls = 0  # those were no requests


def _is_work(step: Step) -> bool:
    """More than a check, or arithmetic on shapes."""
    tensors = (tensor for tensor in (*step.inputs, *step.outputs) if not tensor.is_constant)
    return bool(step.outputs) and any(t.rank != 0 and t.symbolic_value is None for t in tensors)
