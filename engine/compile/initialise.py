"""Binds variables, tables and assets by running the bundle's own restore and init ops."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from engine.compile.planner import make_plan
from engine.dtypes import RESOURCE, STRING
from engine.errors import LoadError
from engine.frontends.savedmodel.bundle import Bundle
from engine.frontends.savedmodel.frames import tensor_name
from engine.frontends.savedmodel.importer import Importer
from engine.ir.graph import Graph, Node
from engine.ir.op import Effect
from engine.ops.context import Context
from engine.ops.variable import Variable
from engine.rewrite.builder import Environment
from engine.rewrite.simplify.specialise import specialise


class Initialiser:
    def __init__(self, bundle: Bundle, importer: Importer) -> None:
        self._bundle, self._importer = bundle, importer
        self._index = Path(f"{bundle.checkpoint_prefix}.index")
        self._runs: list[tuple[Graph, list[Path]]] = []
        self._stand_ins = bundle.stand_ins()
        saver, assets = bundle.meta_graph.saver_def, bundle.assets()
        if saver.restore_op_name and self._index.exists():
            prefix = {tensor_name(saver.filename_tensor_name): bundle.checkpoint_prefix}
            self._add(saver.restore_op_name, assets | prefix)
        if init_op := bundle.init_op():
            self._add(init_op, assets)

    def _add(self, target: str, paths: dict[str, Path]) -> None:
        self._runs.append((self._importer.graph(list(paths), [], [target]), list(paths.values())))

    @property
    def graphs(self) -> list[Graph]:
        return [graph for graph, _ in self._runs]

    def run(self, context: Context) -> None:
        for path in self._bundle.assets().values():
            if not path.exists():
                raise LoadError(f"{path} is missing.", "NOT_FOUND")
        for graph, paths in self._runs:
            with np.errstate(all="ignore"):
                make_plan(graph, [], context)(*(np.array(os.fsencode(p), STRING) for p in paths))
            self._take_from_stand_ins(context)

    def _take_from_stand_ins(self, context: Context) -> None:
        for names in self._stand_ins.items():
            original, copy = make_plan(self._importer.graph([], names), [], context)()
            if original.value is None:
                original.value = copy.value

    def check_bound(self, graphs: Iterable[Graph], written: set[Any] | None) -> None:
        """A variable without a value would fail every request that reads it."""
        restorable = bool(self._bundle.meta_graph.saver_def.restore_op_name)
        no_checkpoint = restorable and not self._index.exists()
        unbound = sorted(
            {
                resource.name
                for graph in graphs
                for node in graph.walk()
                for resource in (tensor.value for tensor in node.inputs)
                if isinstance(resource, Variable) and resource.value is None
                if no_checkpoint or (written is not None and resource not in written)
            }
        )
        if unbound:
            cause = f"{self._index} is missing" if no_checkpoint else "nothing restores them"
            code = "NOT_FOUND" if no_checkpoint else "FAILED_PRECONDITION"
            raise LoadError(f"Variables {unbound[:5]} have no value: {cause}.", code)


def missing_ops(graphs: Iterable[Graph]) -> set[str]:
    return {node.op for graph in graphs for node in graph.walk() if not node.definition.kernel}


def written_resources(graphs: Sequence[Graph], context: Context) -> set[Any] | None:
    """The resources that some signature changes to any effect; None if that cannot be told."""
    if not any(Effect.WRITES in graph.effect for graph in graphs):
        return set()
    graphs = [specialise(graph, graph.inputs, Environment(context)) for graph in graphs]
    written = set()
    for node in (node for graph in graphs for node in graph.walk()):
        if Effect.WRITES in node.effect and not node.subgraphs() and not _writes_back(node):
            for handle in (tensor for tensor in node.inputs if tensor.dtype == RESOURCE):
                # TF1's writers return their variable, which is in the set by then.
                if not handle.is_constant and handle.node.effect is not Effect.WRITES:
                    return None
                written.add(handle.value)
    return written & _observed(graphs, written)


def _writes_back(node: Node) -> bool:
    """Keras on JAX assigns each statistic the value that it has just read from it."""
    if node.op != "AssignVariableOp":
        return False
    handle, read = node.inputs[0], node.inputs[1].node
    return handle.is_constant and read.op == "ReadVariableOp" and read.inputs[0] is handle


def _observed(graphs: Sequence[Graph], written: set[Any]) -> set[Any]:
    """Leaves out variables that serve only to compute their own next values.

    Keras advances the seed of a recurrent layer's dropout in every call, and never uses it.
    """
    observed: set[Any] = set()

    def matters(node: Node) -> bool:
        is_idle = node.op == "AssignVariableOp" and node.inputs[0].value not in observed
        return node.must_run and not (is_idle and node not in from_requests)

    from_requests = {tensor.node for graph in graphs for tensor in graph.inputs}
    for node in (node for graph in graphs for node in graph.nodes):
        if any(tensor.node in from_requests for tensor in node.inputs):
            from_requests.add(node)
    while True:
        nodes = (node for graph in graphs for node in graph.pruned(matters).walk())
        used = {t.value for node in nodes for t in node.inputs if t.dtype == RESOURCE}
        if None in used:  # a handle that is not a constant may be any of them
            return written
        if used <= observed:
            return observed
        observed |= used
