"""Runs a compiled region, or hands the call to the reference kernels."""

from collections.abc import Sequence

from engine import limits
from engine.backends.cpu.session import Session
from engine.backends.cpu.size_check import SizeCheck, Verdict
from engine.dtypes import Array
from engine.errors import EngineError
from engine.ir.op import Runner
from engine.runtime.placement import CpuReason, Placement
from engine.system import memory

_OVERHEAD = 1.5  # for the kernels' working copies, and gaps in the arena
_NATIVE_REFUSAL = "the native kernel refuses"  # as in host.c


class Region:
    def __init__(
        self,
        session: Session,
        check: SizeCheck,
        may_refuse: bool,
        fallback: Runner,
        placement: Placement,
    ) -> None:
        self._session, self._check, self._may_refuse = session, check, may_refuse
        self._fallback, self._placement = fallback, placement

    def __call__(self, *inputs: Array) -> Sequence[Array]:
        verdict = self._check(inputs)
        if verdict.is_empty:
            return self._fall_back(inputs, "empty", "a tensor has no elements")
        if not verdict.fits:
            return self._fall_back(inputs, "inputs", "the shapes are unusual")
        try:
            results = self._run(inputs, verdict)
        except EngineError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no other base class
            limits.check_deadline()
            detail = str(error)
            reason: CpuReason = "inputs" if _NATIVE_REFUSAL in detail else "error"
        else:
            if not (self._may_refuse and results.pop() > 0):
                return results
            reason, detail = "inputs", "the values are unusual"
        return self._fall_back(inputs, reason, detail)

    def _run(self, inputs: Sequence[Array], verdict: Verdict) -> list[Array]:
        if verdict.largest and verdict.largest_bytes > limits.max_tensor_bytes:
            limits.check_allocation(*verdict.largest)
        if not verdict.peak_bytes:
            return self._session.run(inputs)
        with memory.reserved(int(_OVERHEAD * verdict.peak_bytes)):
            try:
                return self._session.run(inputs)
            finally:
                memory.release_when_quiet(self._session.shrink)

    def _fall_back(
        self, inputs: Sequence[Array], reason: CpuReason, detail: str
    ) -> Sequence[Array]:
        results = self._fallback(*inputs)  # if they refuse it too, it was a bad request
        self._placement.left_cpu(reason, detail)
        return results
