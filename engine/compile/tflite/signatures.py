"""Compiles one signature: the ops of TensorFlow's at its start, if any, and then LiteRT's call."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from engine import limits
from engine.backends.litert.call import NAME, Call
from engine.compile import signatures
from engine.compile.tflite.batch_proof import why_unbatchable
from engine.dtypes import STRING, Array
from engine.frontends.tflite import checks
from engine.frontends.tflite.builtins import RULES
from engine.frontends.tflite.importer import Scope
from engine.frontends.tflite.model import Damaged, LiteModel, Operator, Subgraph, TensorInfo
from engine.frontends.tflite.signatures import LiteSignature
from engine.ir.graph import Node, make_constant, make_input
from engine.ir.op import Op
from engine.ops.context import Context
from engine.protos import Message
from engine.protos.tensors import to_array
from engine.rewrite.builder import Environment
from engine.rewrite.passes import optimise
from engine.runtime.options import Options
from engine.runtime.plan import Plan, Step
from engine.runtime.signature import Signature, TensorSpec

_Execute = Callable[[Sequence[Array], bool, tuple[int, ...]], Sequence[Array]]


@dataclass(frozen=True)
class _Executor:
    feeds: _Execute  # from the signature's inputs to the interpreter's
    call: Call
    fetches: Sequence[int]  # each output's place among the interpreter's

    def __call__(
        self, inputs: Sequence[Array], declared: bool, positions: tuple[int, ...]
    ) -> Sequence[Array]:
        results = self.call(*self.feeds(inputs, declared, ()))
        return [results[self.fetches[i]] for i in positions or range(len(self.fetches))]


def blank(tensor: TensorInfo) -> Array:
    value = np.array(b"" if tensor.dtype == STRING else 0, tensor.dtype)
    return np.broadcast_to(value, limits.check_allocation(tensor.shape, value.dtype))


def compile_signature(
    name: str,
    stored: LiteSignature,
    model: LiteModel,
    leading: Sequence[Operator],
    call: Call,
    stateful: bool,
    directory: Path,
    options: Options,
) -> Signature:
    subgraph, entry = model.subgraphs[stored.subgraph], call.entry
    environment = Environment(Context(directory))
    if leading:
        first = _preprocessing(name, stored, model, leading, entry.inputs, environment, options)
        assert first.plan
        start, feeds, floats = first.plan, first.execute, first.float_features
    else:
        start, floats = _selection(stored, subgraph, entry.inputs), frozenset()
        feeds = partial(_select, start)
    whole = Node(Op(NAME), name, (), {}, map(np.dtype, entry.output_types))
    ours = set(map(id, leading))
    nodes = [
        Node(Op(operator.op), graph.name_of(operator), (), {}, ())
        for graph, operator in model.reached(stored.subgraph, initialisers=False)
        if id(operator) not in ours
    ]
    step = Step(call, start.outputs, whole.outputs, NAME, nodes or [whole])
    fetches = [entry.outputs.index(index) for index in stored.outputs.values()]
    inputs, outputs = (
        {alias: _spec(subgraph.tensors[index]) for alias, index in named.items()}
        for named in (stored.inputs, stored.outputs)
    )
    reason = (
        "it uses state that requests change"
        if stateful
        else why_unbatchable(model, stored, environment)
    )
    has_rows = all(s.shape is None or s.shape[:1] == (None,) for s in outputs.values())
    return Signature(
        name=name,
        method_name=stored.definition.method_name,
        inputs=inputs,
        outputs=outputs,
        defaults={a: to_array(t) for a, t in stored.definition.defaults.items() if a in inputs},
        stateful=stateful,
        is_seeded=checks.is_seeded(model, stored.subgraph),
        unbatchable_reason=reason,
        has_row_outputs=has_rows or reason is None,
        cost_follows_shapes=False,  # it waits for another process, which the event loop must not
        plan=Plan(start.inputs, [*start.steps, step], [whole.outputs[i] for i in fetches]),
        execute=_Executor(feeds, call, fetches),
        float_features=floats,
        placement=call.placement,
    )


def _spec(tensor: TensorInfo) -> TensorSpec:
    assert tensor.dtype is not None
    return TensorSpec(tensor.dtype, tensor.declared)


def _select(plan: Plan, inputs: Sequence[Array], *_: object) -> Sequence[Array]:
    return plan(*inputs)


def _selection(stored: LiteSignature, subgraph: Subgraph, wanted: Sequence[int]) -> Plan:
    """An input that the signature leaves out is zeros, and never the last caller's."""
    infos = subgraph.tensors
    inputs = [make_input(alias, _spec(infos[i]).dtype) for alias, i in stored.inputs.items()]
    given = dict(zip(stored.inputs.values(), inputs, strict=True))
    for index in set(wanted) - given.keys():
        given[index] = make_constant("zeros", zeros := blank(infos[index]), zeros.dtype)
    return Plan(inputs, [], [given[index] for index in wanted])


def _preprocessing(
    name: str,
    stored: LiteSignature,
    model: LiteModel,
    leading: Sequence[Operator],
    wanted: Sequence[int],
    environment: Environment,
    options: Options,
) -> Signature:
    """A signature of its own, whose outputs are the interpreter's inputs."""
    scope = Scope(model, stored.subgraph, RULES, is_run=True)
    infos = scope.subgraph.tensors
    inputs = [make_input(alias, _spec(infos[i]).dtype) for alias, i in stored.inputs.items()]
    scope.values.update(zip(stored.inputs.values(), inputs, strict=True))
    for index in set(scope.subgraph.inputs) - scope.values.keys():
        scope.values[index] = make_constant("zeros", zeros := blank(infos[index]), zeros.dtype)
    try:
        for operator in leading:
            scope.add(operator)
    except (ValueError, LookupError, TypeError) as error:
        raise Damaged(str(error)) from error
    definition = type(stored.definition)()
    for alias, index in stored.inputs.items():
        _declare(definition.inputs[alias].tensor_shape, infos[index].declared)
    for position in range(len(wanted)):
        _declare(definition.outputs[f"{position:09}"].tensor_shape, None)
    graph = optimise(scope.graph(inputs, wanted), inputs, environment)
    on_cpu = options if options.device == "reference" else replace(options, device="cpu")
    return signatures.compile_signature(
        name, definition, graph, on_cpu, environment, threading.Lock()
    )


def _declare(shape: Message, declared: tuple[int | None, ...] | None) -> None:
    shape.unknown_rank = declared is None
    for size in declared or ():
        shape.dim.add(size=-1 if size is None else size)
