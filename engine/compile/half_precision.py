"""Gives models that were exported in bfloat16 or float16 the fusions and kernels of float32."""

import numpy as np

from engine.dtypes import BFLOAT16
from engine.frontends.stablehlo.idioms import IDIOMS
from engine.ir.graph import Graph, Node, Tensor
from engine.rewrite.builder import Builder, Environment, rewrite
from engine.rewrite.halves.constants import deepen_floor
from engine.rewrite.halves.widening import has_halves, widen
from engine.rewrite.passes import optimise


def widen_halves(graph: Graph, environment: Environment, has_gpu: bool) -> Graph:
    """A GPU has kernels for float16 itself."""
    halves = (BFLOAT16,) if has_gpu else (BFLOAT16, np.dtype(np.float16))
    if not has_halves(graph, halves):
        return graph
    graph = rewrite(widen(graph, halves, environment), [_idiom], environment)
    return optimise(rewrite(graph, [deepen_floor], environment), graph.inputs, environment)


def _idiom(node: Node, builder: Builder) -> Tensor | None:
    """Roundings hid some of JAX's spellings from its front end."""
    if not node.source.islower():  # one of TensorFlow's ops, whose reductions may drop their axes
        return None
    return next(filter(None, (idiom(node, builder) for idiom in IDIOMS.get(node.op, ()))), None)
