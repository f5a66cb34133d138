"""A plan in which each layer is a step of its own, to be watched, or narrowed by itself."""

from collections.abc import Callable, Sequence

from engine.dtypes import Array
from engine.ir.graph import Graph, Node, Tensor
from engine.ir.op import Op, Runner
from engine.rewrite.precision.calibration import Statistics
from engine.rewrite.precision.layers import Layer, Treatment, narrow_layers, substituted

Compiler = Callable[[Graph], Runner]


class Tap:
    def __init__(self, layer: Layer, compile: Compiler) -> None:
        self.layer, self._compile = layer, compile
        self._graph = Graph(layer.node.inputs[:1], [layer.node], layer.node.outputs)
        self._exact = compile(self._graph)
        self._narrow: tuple[Runner, Array | None] | None = None
        self.statistics: Statistics | None = None  # gathered while it is set
        self.multiplications = 0

    def narrow(self, treatment: Treatment | None) -> None:
        self._narrow = treatment and (
            self._compile(narrow_layers(self._graph, {self.layer: treatment})),
            treatment.correction,
        )

    def __call__(self, x: Array) -> Array:
        if self.statistics:
            self.statistics.add(x)
        run, correction = self._narrow or (self._exact, None)
        (result,) = run(x)
        weights = self.layer.weights
        self.multiplications += result.size * (weights.size // weights.shape[-1])
        return result if correction is None else result + correction


def _tapped(x: Array, *, tap: Tap) -> Array:
    return tap(x)


_TAP = Op("Tap", _tapped)


def probe(graph: Graph, taps: Sequence[Tap], compile: Compiler) -> Runner:
    by_node = {tap.layer.node: tap for tap in taps}

    def change(node: Node, inputs: Sequence[Tensor]) -> Node | None:
        if node not in by_node:
            return None
        attrs = {"tap": by_node[node]}
        return Node(_TAP, node.name, inputs[:1], attrs, node.dtypes, node.serves, node.source)

    return compile(substituted(graph, change))
