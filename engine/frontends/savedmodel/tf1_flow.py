"""Imports TF1's frames as While nodes, and what its Switch nodes guard as If nodes."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import or_

import numpy as np

from engine.dtypes import STRING, DType
from engine.errors import LoadError
from engine.frontends.savedmodel import frames
from engine.frontends.savedmodel.closures import Block, make_if, make_while
from engine.frontends.savedmodel.frames import Guard, Layout, Unit, data_inputs, node_name
from engine.frontends.savedmodel.scope import Scope, Value
from engine.ir.graph import EVERY_OUTPUT, Tensor, make_constant, make_input
from engine.ops.core.plumbing import IDENTITIES
from engine.protos import Message

Outcomes = Mapping[str, bool]


def add_structured(
    scope: Scope, layout: Layout, serves: Mapping[str, int], roots: Sequence[tuple[str, int]]
) -> None:
    """Add the units of `layout`. A root that turns out to be dead fails the call."""
    fetches = [(root, layout.guard_of(root), bits) for root, bits in roots if root[:1] != "^"]
    layout.note_reads(None, [name for root, guard, _ in fetches for name in (root, *(guard or ()))])
    _Branches(layout, serves).add(scope, layout.units, {})
    for root, guard, bits in fetches:
        _require(scope, guard, root, bits)
        if guard is None:
            scope.values.setdefault(root, Value(_constant(0.0, "float32")))


def _constant(value: object, dtype: DType | str) -> Tensor:
    return make_constant("constant", np.array(value, dtype), np.dtype(dtype))


def _require(scope: Scope, guard: Guard, reference: str, serves: int) -> None:
    message = _constant(f"{reference!r} lies in a branch that was not taken".encode(), STRING)
    conditions = [_constant(False, "bool")] if guard is None else []
    for predicate, taken in (guard or {}).items():
        holds = _predicate(scope, predicate, serves)
        conditions.append(
            holds if taken else scope.emit("LogicalNot", predicate, [holds], serves).outputs[0]
        )
    for condition in conditions:
        scope.emit("Assert", node_name(reference), [condition, message], serves, T=(STRING,))


def _predicate(scope: Scope, reference: str, serves: int) -> Tensor:
    """If and While take any tensor as a predicate, but Switch takes a scalar."""
    tensor = scope.read(scope.resolve(reference))
    name = node_name(reference)
    return scope.emit("EnsureShape", name, [tensor], serves, shape=(), T=tensor.dtype).outputs[0]


def _passed(scope: Scope, node: Message, reference: str) -> Value:
    """Only the Ref variants of the ops pass a reference along; the others read it."""
    value = scope.resolve(reference)
    return value if node.op.startswith("Ref") else Value(scope.read(value))


class _Branches:
    def __init__(self, layout: Layout, serves: Mapping[str, int]) -> None:
        self._layout, self._serves = layout, serves

    def _bits(self, units: Iterable[Unit]) -> int:
        return reduce(or_, (self._serves[node.name] for unit in units for node in unit.members))

    def add(self, scope: Scope, units: Sequence[Unit], outcomes: Outcomes) -> None:
        for predicate, run in self._layout.runs(units, outcomes):
            if predicate is not None:
                self._add_if(scope, predicate, run, outcomes)
                continue
            for unit in run:
                self._add_unit(scope, unit, outcomes)

    def _add_unit(self, scope: Scope, unit: Unit, outcomes: Outcomes) -> None:
        node, serves = unit.members[0], self._bits([unit])
        if unit.is_frame:
            _add_frame(scope, unit.members, serves)
        elif node.op in frames.SWITCHES:
            value = _passed(scope, node, node.input[0])
            scope.record(node.name, [("output_false", [value]), ("output_true", [value])])
        elif node.op in frames.MERGES:
            if (chosen := unit.chosen(outcomes)) is None:
                _require(scope, None, node.name, serves)
                return
            value = _passed(scope, node, data_inputs(node)[chosen])
            index = Value(_constant(chosen, "int32"))
            scope.record(node.name, [("output", [value]), ("value_index", [index])])
        elif node.op != "ControlTrigger":
            scope.add(node, serves)

    def _add_if(self, scope: Scope, predicate: str, run: list[Unit], outcomes: Outcomes) -> None:
        serves, inside = self._bits(run), set(run)
        condition = _predicate(scope, predicate, serves)
        branches = [scope.inner(ChainMap({}, scope.values)) for _ in range(2)]
        for branch, taken in zip(branches, (True, False), strict=True):
            self.add(branch, run, {**outcomes, predicate: taken})

        reads = (read for unit in run for read in self._layout.readers[unit])
        exported: dict[str, Value] = {}
        results: list[list[Tensor]] = [[], []]
        for reference in dict.fromkeys(name for reader, name in reads if reader not in inside):
            values = [branch.find(reference) for branch in branches]
            if not (live := values[0] or values[1]):
                continue
            exported[reference] = live
            for branch, value, result in zip(branches, values, results, strict=True):
                attrs = {"dtype": live.tensor.dtype, "shape": None}
                result += (
                    [value.tensor]
                    if value
                    else branch.emit("FakeParam", reference, [], serves, **attrs).outputs
                )
        then, otherwise = map(Block, (branch.nodes for branch in branches), results)
        scope.nodes.append(make_if(run[-1].members[0].name, condition, then, otherwise, serves))
        for (reference, live), tensor in zip(
            exported.items(), scope.nodes[-1].outputs, strict=True
        ):
            scope.values[reference] = Value(tensor, live.holds)


def _add_frame(scope: Scope, members: Sequence[Message], serves: int) -> None:
    def among(ops: Iterable[str]) -> list[Message]:
        return [node for node in members if node.op in ops]

    def source(reference: str) -> Message:
        return scope.stored[node_name(reference)]

    entered = scope.inner({})
    for enter in among(frames.ENTERS):
        _give(entered, enter, ["output"], _passed(scope, enter, enter.input[0]))
    if not (conditions := among(["LoopCond"])):  # such a frame runs once
        entered.nodes = scope.nodes
        entered.add_all([(ref, serves) for node in among(frames.EXITS) for ref in node.input])
        for node in among(frames.EXITS):
            scope.record(node.name, [("output", [_passed(entered, node, node.input[0])])])
        return

    merges: dict[str, tuple[Value, Value, Message]] = {}  # first value, parameter, next iteration
    for merge in among(frames.MERGES):
        first, *later = sorted(data_inputs(merge), key=lambda r: source(r).op not in frames.ENTERS)
        if later and source(later[0]).op in frames.NEXT_ITERATIONS:
            value = entered.resolve(first)
            initial = value if merge.op == "RefMerge" else Value(scope.read(value))
            parameter = Value(make_input(merge.name, initial.tensor.dtype), initial.holds)
            merges[merge.name] = initial, parameter, source(later[0])
            _give(entered, merge, ["output"], parameter)
    switches = [s for s in among(frames.SWITCHES) if source(s.input[1]).op == "LoopCond"]
    if len(conditions) > 1 or any(node_name(s.input[0]) not in merges for s in switches):
        raise LoadError(f"the loop at {conditions[0].name!r} is not a well-formed while loop")

    cond, body = scope.inner(dict(entered.values)), entered
    cond.add_all([(reference, EVERY_OUTPUT) for reference in conditions[0].input])
    for switch in switches:
        value = _passed(body, switch, switch.input[0])
        _give(body, switch, ["output_false", "output_true"], value)
    initial_values, parameters, steps = zip(*merges.values(), strict=True)
    body.add_all([(reference, EVERY_OUTPUT) for step in steps for reference in step.input])
    results = [_passed(body, step, step.input[0]).tensor for step in steps]
    loop = make_while(
        conditions[0].name,
        [value.tensor for value in initial_values],
        [value.tensor for value in parameters],
        Block(cond.nodes, [_predicate(cond, conditions[0].input[0], EVERY_OUTPUT)]),
        Block(body.nodes, results),
        serves,
    )
    scope.nodes.append(loop)
    finals = dict(zip(merges, loop.outputs, strict=False))
    for node in among(frames.EXITS):
        switch = source(node.input[0])
        while switch.op in IDENTITIES:
            switch = source(switch.input[0])
        if (name := node_name(switch.input[0])) not in merges:
            raise LoadError(f"Exit at {node.name!r} does not give a loop variable")
        scope.record(node.name, [("output", [Value(finals[name], merges[name][1].holds)])])


def _give(scope: Scope, node: Message, outputs: Sequence[str], value: Value) -> None:
    """Stand in for a node, as a source of data and of control."""
    scope.record(node.name, [(output, [value]) for output in outputs])
    scope.values[f"^{node.name}"] = value
