"""Asks TensorFlow again, with its quantisers given the very values that ours got.

A value that rounding leaves on either side of a quantiser's step comes out a whole step apart, and
tips more in the layers after it. Here TensorFlow takes our value wherever its own is the same but
for rounding. It still computes every layer and every step itself, so a fault in any still shows.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from engine import dtypes
from engine.compile.loading import load_bundle
from engine.dtypes import Array
from engine.frontends.savedmodel.bundle import Bundle, read_bundle
from engine.ops.binding import Watcher, watcher
from engine.protos import Message
from engine.runtime.options import Options
from engine.runtime.signature import Tensors

# How many of each op's first inputs are the values and their range.
_QUANTISERS = {
    "FakeQuantWithMinMaxArgs": 1,
    "FakeQuantWithMinMaxVars": 3,
    "FakeQuantWithMinMaxVarsPerChannel": 3,
    "QuantizeAndDequantize": 1,
    "QuantizeAndDequantizeV2": 3,
    "QuantizeAndDequantizeV3": 3,
    "QuantizeAndDequantizeV4": 3,
    "QuantizeV2": 3,
}
_CANCELLED = 1e-5  # of a tensor's largest value: the rounding that a sum near zero may keep
_FLOAT32 = dtypes.to_enum(np.dtype(np.float32))
_Seen = dict[tuple[tuple[int, ...], ...], list[Sequence[Array]]]  # by the operands' shapes


def has_quantisers(directory: Path, options: Options) -> bool:
    bodies = _bodies(read_bundle(directory, options.tags))
    return any(node.op in _QUANTISERS for nodes, _ in bodies for node in nodes)


class QuantiserReplay:
    def __init__(self, directory: Path, options: Options, rtol: float) -> None:
        self._rtol = rtol
        self._at_load: _Seen = defaultdict(list)  # weights are quantised once, then
        self._seen = self._at_load
        with self._watching():
            self._ours = load_bundle(read_bundle(directory, options.tags), options)
        backend = import_module("engine.backends.tensorflow")
        self._callback = backend.Callback(self._ours_if_alike)
        bundle = read_bundle(directory, options.tags)
        for nodes, output in _bodies(bundle):
            for node in [node for node in nodes if node.op in _QUANTISERS]:
                _route_through_python(node, nodes, output, self._callback.token)
        self._theirs = backend.load_bundle(bundle, options, is_edited=True)

    def answer(self, signature: str, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        """TensorFlow's."""
        self._seen = defaultdict(list)
        with self._watching():
            self._ours.signatures[signature].run(inputs, outputs)
        return self._theirs.signatures[signature].run(inputs, outputs)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        token = watcher.set(Watcher(_QUANTISERS.keys(), self._record))
        try:
            yield
        finally:
            watcher.reset(token)

    def _record(self, op: str, inputs: Sequence[Array]) -> None:
        operands = [x.copy() for x in inputs[: _QUANTISERS[op]]]
        self._seen[tuple(x.shape for x in operands)].append(operands)

    def _ours_if_alike(self, *given: Any) -> Sequence[Array]:
        """Nodes are merged and renamed on our side, so they are matched by their values."""
        theirs = list(map(np.asarray, given))
        shapes = tuple(x.shape for x in theirs)
        best, least = theirs, 1.0
        for ours in [*self._seen.get(shapes, ()), *self._at_load.get(shapes, ())]:
            if (gap := max(map(self._gap, ours, theirs))) <= least:
                best, least = list(ours), gap
        return best

    def _gap(self, ours: Array, theirs: Array) -> float:
        """At most 1 if rounding explains it."""
        if ours.dtype != theirs.dtype:
            return np.inf
        got, want = ours.astype(float), theirs.astype(float)
        sizes = np.abs(want)
        allowed = self._rtol * sizes + _CANCELLED * sizes[np.isfinite(sizes)].max(initial=0)
        with np.errstate(all="ignore"):
            gaps = np.where(got == want, 0, np.abs(got - want) / allowed)
        return float(np.nan_to_num(gaps, nan=np.inf).max(initial=0))


def _bodies(bundle: Bundle) -> Iterator[tuple[Any, str]]:
    """Each list of nodes, with how a PyFunc's outputs are named in it."""
    graph_def = bundle.meta_graph.graph_def
    yield graph_def.node, "{}:{}"
    for function in graph_def.library.function:
        yield function.node_def, "{}:output:{}"


def _route_through_python(node: Message, nodes: Any, output: str, token: bytes) -> None:
    count, dtype = _QUANTISERS[node.op], _FLOAT32
    if node.op.startswith("QuantizeAndDequantize") and "T" in node.attr:
        dtype = node.attr["T"].type
    call = nodes.add(name=f"{node.name}/savedserve_replay", op="PyFunc", input=node.input[:count])
    call.attr["token"].s = token
    for name in ("Tin", "Tout"):
        call.attr[name].list.type.extend([dtype] * count)
    node.input[:count] = [output.format(call.name, index) for index in range(count)]
