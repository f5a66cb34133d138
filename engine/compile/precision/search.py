"""Narrows as much of a signature as its tolerances allow."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple, cast

import numpy as np

from engine.backends.cpu import narrow
from engine.compile.precision.examples import Recordings, digest, two_halves
from engine.compile.precision.measure import kinds_of
from engine.compile.precision.probe import Tap, probe
from engine.compile.precision.trials import Case, Errors, Refused, Trials, excess
from engine.ir.decline import Decline, require
from engine.ir.graph import Graph
from engine.ir.narrowing import Kind, Narrowing
from engine.ir.op import Effect
from engine.ir.recipes import recording
from engine.rewrite.builder import Environment
from engine.rewrite.precision.calibration import Statistics, int8_treatment
from engine.rewrite.precision.layers import Layer, Treatment, find_layers, narrow_layers
from engine.rewrite.precision.quantised import narrow_quantised
from engine.rewrite.precision.tables import narrow_tables, narrowable_tables
from engine.runtime.options import Options
from engine.runtime.precision import Precision
from engine.runtime.signature import Signature, Tensors
from engine.system.memory import release_memory

# Budgets are counted in work, never in time, so that every replica makes the same choice.
_EXAMPLES_MULTIPLICATIONS, _RANKING_MULTIPLICATIONS = 6e11, 8e11
_EXAMPLES_BYTES = 256 << 20  # of float32's answers
_LEAST_EXAMPLES = 16  # whatever they cost, if there are as many
_RANKING_EXAMPLES, _RANKING_GROUPS = (2, 32), (8, 128)  # the least and the most
_AIM = 0.9  # of the tolerance, since a prediction that falls short costs another trial
_TABLES_SHARE = 0.6  # of the tolerance. Errors add as squares, so that leaves 0.8 to the layers
_HOPELESS = 1e3


class _Group(NamedTuple):
    """Neighbouring layers, which stay in float32 together."""

    layers: Sequence[Layer]
    harm: float  # the squared excess, when they alone are narrowed
    gain: float  # their share of the work and of the weights


def narrowed(
    graph: Graph,
    signature: Signature,
    recordings: Recordings,
    options: Options,
    environment: Environment,
) -> tuple[Graph, Precision]:
    """The graph to serve on the CPU. `signature` reads the requests, and is never called."""
    instructions = narrow.instructions_for(options.precision)
    if options.device == "reference":
        reason = "the reference kernels gain nothing from it"
    elif not instructions:
        reason = "this processor has no instructions that would make it faster"
    elif signature.stateful:
        reason = "calibration would change the state that it keeps"
    else:
        with recording():  # a package has no use for the trials' recipes, which would hold them
            graph, precision = _Search(graph, signature, options, environment).result(recordings)
        release_memory()
        return graph, replace(precision, instructions=instructions)
    return graph, Precision(options.precision, reason=reason)


class _Search:
    def __init__(
        self, graph: Graph, signature: Signature, options: Options, environment: Environment
    ) -> None:
        self._signature, self._environment = signature, environment
        self._exact, self._kind = graph, cast(Kind, options.precision)
        kinds = kinds_of(signature.outputs, graph)
        self._trials = Trials(list(signature.outputs), kinds, options, environment.context)
        if self._kind == "int8":
            graph = narrow_quantised(graph, environment, lambda node: narrow.gains(node, "int8"))
        self._graph = graph
        self._trained = sum(bool(node.attrs.get("narrowing")) for node in graph.walk())
        layers = dict.fromkeys(find_layers(graph))
        self._layers = [layer for layer in layers if narrow.gains(layer.node, self._kind)]
        self._tables = narrowable_tables(graph)
        count = self._trained + len(self._layers) + len(self._tables)
        self._report = Precision(self._kind, layers=count, kinds=kinds)
        self._calibration, self._held_out = list[Case](), list[Case]()

    def result(self, recordings: Recordings) -> tuple[Graph, Precision]:
        try:
            require(self._report.layers, "it has no layer or table that would gain from it")
            self._calibrate(two_halves(self._signature, recordings.of(self._signature.name)))
            return self._search()
        except Decline as decline:
            if self._trained and not self._report.checked:  # that is the model's own arithmetic
                return self._graph, replace(self._report, in_use="int8", narrowed=self._trained)
            return self._exact, replace(self._report, reason=str(decline))

    def _calibrate(self, halves: Sequence[Sequence[Tensors]]) -> None:
        self._taps = {layer: Tap(layer, self._trials.compile) for layer in self._layers}
        self._probe = probe(self._graph, list(self._taps.values()), self._trials.compile)
        self._reference = self._trials.compile(self._exact) if self._trained else self._probe
        seen = {layer: Statistics(layer) for layer in self._layers}
        reached = self._run_exactly(halves, seen)
        # A layer in a branch that the examples do not take cannot be checked.
        self._treatments = {
            layer: self._treatment(layer, seen[layer])
            for layer in self._layers
            if layer in reached and seen[layer].count
        }
        has_any = self._treatments or self._tables or self._trained
        require(has_any, "its requests reach no layer that would gain from it")
        if self._exact.effect & Effect.RANDOM:
            again = self._trials.errors(self._reference, self._held_out[:_LEAST_EXAMPLES])
            require(not excess(again), "its answers are random, so none can be checked")

    def _treatment(self, layer: Layer, seen: Statistics) -> Treatment:
        if self._kind == "bfloat16":
            return Treatment(Narrowing("bfloat16"))
        with np.errstate(all="ignore"):
            return int8_treatment(layer, seen)

    def _run_exactly(
        self, halves: Sequence[Sequence[Tensors]], seen: Mapping[Layer, Statistics]
    ) -> set[Layer]:
        """Returns the layers that the held-out examples reach."""
        reached, digests, nbytes, refusal = set[Layer](), set[bytes](), 0, ""
        for pair in zip_longest(*halves):
            for example, cases in zip(pair, (self._calibration, self._held_out), strict=True):
                if example is None:
                    continue
                before = {layer: tap.multiplications for layer, tap in self._taps.items()}
                for layer, tap in self._taps.items():
                    tap.statistics = seen[layer] if cases is self._calibration else None
                inputs = [example[alias] for alias in self._signature.inputs]
                started = time.monotonic()
                try:
                    for run in dict.fromkeys([self._probe, self._reference]):
                        wanted = self._trials.answer(run, inputs)
                except Refused as error:
                    refusal = str(error)
                    continue
                cases.append(Case(inputs, wanted, time.monotonic() - started))
                nbytes += sum(getattr(each, "nbytes", 0) for each in wanted)
                if cases is self._calibration:
                    digests.add(digest(example))
                else:
                    reached.update(
                        k for k, t in self._taps.items() if t.multiplications > before[k]
                    )
            is_spent = self._work() > _EXAMPLES_MULTIPLICATIONS or nbytes > _EXAMPLES_BYTES
            if is_spent and 2 * len(self._held_out) >= _LEAST_EXAMPLES:
                break
        for tap in self._taps.values():
            tap.statistics = None
        require(self._calibration and self._held_out, f"it refuses its requests: {refusal}")
        self._report = replace(self._report, checked=len(self._held_out), calibrated=digests)
        return reached

    def _work(self) -> int:
        return sum(tap.multiplications for tap in self._taps.values())

    def _search(self) -> tuple[Graph, Precision]:
        layers, tables = list(self._treatments), self._tables
        graph, errors = self._check(layers, tables)
        if excess(errors) > 1 and tables:
            tables = self._harmless(tables)
            if tables != self._tables and (layers or tables or self._trained):
                graph, errors = self._check(layers, tables)
        groups = self._ranked() if excess(errors) > 1 and layers else []
        step = 1
        while excess(errors) > 1:
            require(layers or tables, _failure(errors))
            if groups:
                groups, step = groups[max(_to_keep(groups, excess(errors)), step) :], step * 2
            else:
                tables = []
            layers = [layer for group in groups for layer in group.layers]
            require(layers or tables or self._trained, _failure(errors))
            graph, errors = self._check(layers, tables)
        count = self._trained + len(layers) + len(tables)
        return graph, replace(self._report, in_use=self._kind, narrowed=count, errors=errors)

    def _with(self, layers: Sequence[Layer], tables: Sequence[str]) -> Graph:
        graph = narrow_layers(self._graph, {layer: self._treatments[layer] for layer in layers})
        if not tables:
            return graph
        keep = [table for table in self._tables if table not in tables]
        return narrow_tables(graph, self._kind, self._environment, keep=keep)

    def _check(self, layers: Sequence[Layer], tables: Sequence[str]) -> tuple[Graph, Errors]:
        graph = self._with(layers, tables)
        errors = self._trials.errors(self._trials.compile(graph), self._held_out)
        release_memory()
        return graph, errors

    def _harmless(self, tables: Sequence[str]) -> list[str]:
        run = self._trials.compile(self._with([], tables))
        if excess(self._trials.errors(run, self._calibration)) <= _TABLES_SHARE:
            return list(tables)
        del run
        middle = len(tables) // 2
        return self._harmless(tables[:middle]) + self._harmless(tables[middle:]) if middle else []

    def _ranked(self) -> list[_Group]:
        """Those that do the most harm for their gain come first."""
        layers = list(self._treatments)
        work = {layer: self._taps[layer].multiplications for layer in layers}
        total_work, total_size = sum(work.values()), sum(layer.weights.size for layer in layers)
        calls = len(self._calibration) + len(self._held_out)
        passes = int(_RANKING_MULTIPLICATIONS * calls / total_work)
        count = min(len(layers), int(np.clip(passes // _RANKING_EXAMPLES[0], *_RANKING_GROUPS)))
        cases = self._calibration[: np.clip(passes // count, *_RANKING_EXAMPLES)]
        groups = []
        for number in range(count):
            members = layers[number * len(layers) // count : (number + 1) * len(layers) // count]
            for layer in members:
                self._taps[layer].narrow(self._treatments[layer])
            harm = min(excess(self._trials.errors(self._probe, cases)), _HOPELESS) ** 2
            for layer in members:
                self._taps[layer].narrow(None)
            gain = sum(work[each] / total_work + each.weights.size / total_size for each in members)
            groups.append(_Group(members, harm, gain))
        return sorted(groups, key=lambda group: (-group.harm / group.gain, group.gain))


def _to_keep(groups: Sequence[_Group], measured: float) -> int:
    """How many of the first to keep in float32, if the harm of the rest adds up."""
    total = sum(group.harm for group in groups)
    allowed = total * (_AIM / min(measured, _HOPELESS)) ** 2
    left = total - np.cumsum([group.harm for group in groups])
    predicted = 1 + int((left > allowed).sum()) if total else len(groups) // 2
    return min(predicted, len(groups) * 3 // 4)  # a prediction is no reason to give up


def _failure(errors: Errors) -> str:
    alias, worst = max(errors.items(), key=lambda item: item[1].error / item[1].tolerance)
    return (
        f"even with its sensitive layers in float32, the error in {alias!r} is {worst.error:.2g}, "
        f"and precision_tolerance allows {worst.tolerance:g}"
    )
