"""Compiles one signature."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from engine.backends import host
from engine.compile.batch_proof import may_have_row_outputs, why_unbatchable
from engine.compile.breakdown import every_step
from engine.compile.devices import gpu_backend, host_backends, try_out
from engine.compile.planner import lazy_plan, make_plan
from engine.compile.precision.examples import Recordings
from engine.compile.precision.measure import kinds_of
from engine.compile.precision.search import narrowed
from engine.dtypes import STRING, Array
from engine.errors import InvalidInput
from engine.frontends.savedmodel.signatures import endpoints
from engine.ir import dims
from engine.ir.explanation import explained
from engine.ir.graph import Graph, Tensor, make_input
from engine.ir.op import Effect, Runner
from engine.ops.context import Context
from engine.ops.records.declared_features import declared_features
from engine.protos import Message
from engine.protos.tensors import to_array
from engine.rewrite.builder import Environment
from engine.rewrite.passes import optimise
from engine.runtime.options import Options
from engine.runtime.placement import Placement
from engine.runtime.precision import Precision
from engine.runtime.signature import Signature, TensorSpec

_CACHED_OUTPUT_FILTERS = 16
_Selecting = Callable[[Sequence[Array], Sequence[int]], Sequence[Array]]


class _Executor:
    """Picks the plan for a call."""

    def __init__(
        self,
        fast: Runner,
        general: Graph,
        context: Context,
        state_lock: "threading.Lock | None",
        placement: Placement,
        selecting: _Selecting | None,
    ) -> None:
        self._placement, self._selecting = placement, selecting
        self._fast, self._stateful = fast, state_lock is not None
        self._lock: AbstractContextManager[Any] = state_lock or nullcontext()
        self._general = lru_cache(_CACHED_OUTPUT_FILTERS)(
            lambda chosen: lazy_plan(general.selecting(chosen) if chosen else general, [], context)
        )

    def __call__(
        self, inputs: Sequence[Array], declared: bool, positions: tuple[int, ...]
    ) -> Sequence[Array]:
        with self._lock:
            if declared and not positions:
                return self._fast(*inputs)
            if declared and not self._stateful:
                try:
                    if self._selecting:
                        return self._selecting(inputs, positions)
                    results = self._fast(*inputs)
                    return [results[position] for position in positions]
                except InvalidInput:
                    pass  # the op that failed may serve only outputs that were not asked for
            results = self._general(positions)(*map(np.asarray, inputs))  # see Signature.join
        if not declared:
            self._placement.left_cpu("undeclared_shape", "an input's shape is not the declared one")
        return results


def compile_signature(
    name: str,
    definition: Message,
    general: Graph,
    options: Options,
    environment: Environment,
    state_lock: threading.Lock,
    recordings: Recordings | None = None,
) -> Signature:
    """`general` is the signature's graph, optimised with no assumption about its inputs.

    With `recordings`, it runs in the options' lower precision if it can.
    """
    with explained() as notes:
        signature = _compile(
            name, definition, general, options, environment, state_lock, recordings
        )
    assert signature.plan
    left = {(node.op, node.name) for step in every_step(signature.plan) for node in step.nodes}
    return replace(signature, declined=[n for n in notes.values() if (n.op, n.name) in left])


def _compile(
    name: str,
    definition: Message,
    general: Graph,
    options: Options,
    environment: Environment,
    state_lock: threading.Lock,
    recordings: Recordings | None,
) -> Signature:
    inputs, outputs = (
        _specs(definition.inputs, general.inputs),
        _specs(definition.outputs, general.outputs),
    )
    declared = [make_input(a, s.dtype, dims.from_declared(s.shape)) for a, s in inputs.items()]
    fast = optimise(general, declared, environment)
    stateful = bool(general.effect & (Effect.READS | Effect.WRITES))
    unbatchable_reason = why_unbatchable(fast, list(outputs), environment)
    context = environment.context
    placement = Placement(f"Signature {name!r} of {str(context.directory)!r}")
    backends = host_backends(options, placement, environment.weights)
    signature = partial(
        Signature,
        name=name,
        method_name=definition.method_name,
        inputs=inputs,
        outputs=outputs,
        defaults={a: to_array(t) for a, t in definition.defaults.items() if a in inputs},
        stateful=stateful,
        is_seeded=any(n.attrs.get("seed") or n.attrs.get("seed2") for n in general.walk()),
        unbatchable_reason=unbatchable_reason,
        has_row_outputs=may_have_row_outputs(fast),
        float_features=_float_features(general),
        placement=placement,
    )

    def executor(run: Runner, selecting: _Selecting | None = None) -> _Executor:
        lock = state_lock if stateful else None
        return _Executor(run, general, context, lock, placement, selecting)

    gpu_options = replace(options, precision="tf32") if options.precision == "int8" else options
    if gpu := gpu_backend(gpu_options, placement, stateful):
        plan = make_plan(gpu.prepared(fast), [gpu, *backends], context)
        batches = gpu.entry(plan, has_independent_rows=not unbatchable_reason)
        execute = executor(batches, batches.selecting)
        # A call may wait for other models' work on the device.
        on_gpu = signature(plan=plan, execute=execute, join=batches.join, cost_follows_shapes=False)
        try_out(on_gpu, gpu)
        on_gpu = replace(on_gpu, precision=_on_gpu(on_gpu, fast, options))
        if placement.gpus() and not placement.fallbacks["slower"]:
            return on_gpu
    precision = None
    if recordings and not placement.gpus():
        execute = executor(lazy_plan(fast, [], context))
        draft = signature(plan=None, execute=execute, cost_follows_shapes=False)
        with explained():  # what the trials' plans decline says nothing of the one that serves
            fast, precision = narrowed(fast, draft, recordings, options, environment)
    plan = make_plan(fast, backends, context)
    linked = (
        host.link(plan, context, environment.weights, placement)
        if backends
        else host.Linked(plan, plan)
    )
    if placement.gpus():  # for large batches only
        batches.cpu_plan = linked.run
        return on_gpu
    return signature(
        plan=linked.plan,
        execute=executor(linked.run),
        try_briefly=linked.try_briefly,
        cost_follows_shapes=_cost_follows_shapes(fast),
        precision=precision,
    )


def _on_gpu(signature: Signature, graph: Graph, options: Options) -> Precision | None:
    if options.precision == "int8":
        return Precision("int8", "tf32", "it runs on a GPU. To keep it off one, set device to cpu")
    if options.precision == "bfloat16":
        kinds = kinds_of(signature.outputs, graph)
        return Precision("bfloat16", "bfloat16", instructions="on a GPU", kinds=kinds)
    return None


def _specs(infos: Message, tensors: Sequence[Tensor]) -> dict[str, TensorSpec]:
    """Dtypes come from the graph: some old exports declare wrong ones."""
    pairs = zip(endpoints(infos).items(), tensors, strict=True)
    return {alias: TensorSpec(tensor.dtype, endpoint.shape) for (alias, endpoint), tensor in pairs}


def _cost_follows_shapes(graph: Graph) -> bool:
    given = {s for t in graph.inputs for dim in t.shape or () for s in dims.symbols(dim)}

    def is_bounded(tensor: Tensor) -> bool:
        return (
            tensor.shape is not None
            and tensor.dtype != STRING
            and all(dims.is_determined_by(dim, given) for dim in tensor.shape)
        )

    return all(map(is_bounded, graph.inputs)) and all(
        not node.subgraphs() and all(map(is_bounded, node.outputs)) for node in graph.nodes
    )


def _float_features(graph: Graph) -> frozenset[str]:
    features = list(declared_features(graph.walk()))
    floats = {each.key for each in features} - {f.key for f in features if f.dtype.kind != "f"}
    return frozenset(key.decode(errors="replace") for key in floats)
