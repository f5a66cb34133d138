"""The rewrites, in the order in which they run."""

from collections.abc import Sequence

from engine.graph.build import Environment, Rule, rewrite
from engine.graph.ir import Graph, Tensor
from engine.graph.passes.affine import fold_affine
from engine.graph.passes.batch_norm import expand_batch_norm
from engine.graph.passes.einsum import einsum_to_matmul
from engine.graph.passes.embedding_bag import fuse_embedding_bag, skip_sparse_reshape, skip_unique
from engine.graph.passes.gelu import fuse_gelu
from engine.graph.passes.layer_norm import fuse_layer_norm
from engine.graph.passes.no_ops import drop_no_ops
from engine.graph.passes.padding import fold_padding
from engine.graph.passes.positions import count_in_integers
from engine.graph.passes.recurrent import drop_idle_dropout, fuse_recurrent, skip_list
from engine.graph.passes.simplify import specialise
from engine.graph.passes.strides import hoist_strides
from engine.graph.passes.unused import drop_unused

# The rules of one stage share a walk over the graph; the first that applies to a node wins.
_STAGES: Sequence[Sequence[Rule]] = (
    (expand_batch_norm, einsum_to_matmul, fuse_gelu, fuse_layer_norm),
    (drop_idle_dropout, fuse_recurrent, skip_list, drop_no_ops, count_in_integers),
    (fold_affine, fold_padding, skip_sparse_reshape, skip_unique, fuse_embedding_bag),
)


def optimise(graph: Graph, inputs: Sequence[Tensor], environment: Environment) -> Graph:
    """The same computation, for inputs of which no more than `inputs` state is known."""
    graph = specialise(drop_unused(graph), inputs, environment)
    for rules in _STAGES:
        graph = rewrite(graph, rules, environment)
    return hoist_strides(graph, environment)
