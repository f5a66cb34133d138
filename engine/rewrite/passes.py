"""The rewrites, in the order in which they run."""

from collections.abc import Sequence

from engine.ir.graph import Graph, Tensor
from engine.rewrite.builder import Environment, Rule, rewrite
from engine.rewrite.fuse.embedding_bag import fuse_embedding_bag, skip_unique
from engine.rewrite.fuse.gelu import fuse_gelu
from engine.rewrite.fuse.layer_norm import fuse_layer_norm
from engine.rewrite.fuse.recurrent import fuse_recurrent
from engine.rewrite.simplify.affine import fold_affine
from engine.rewrite.simplify.bad_ids import expand_gather_or_zero
from engine.rewrite.simplify.batch_norm import expand_batch_norm
from engine.rewrite.simplify.cudnn import lower_cudnn
from engine.rewrite.simplify.einsum import einsum_to_matmul
from engine.rewrite.simplify.joins import skip_join
from engine.rewrite.simplify.lists import skip_list
from engine.rewrite.simplify.masks import add_mask, measure_factors, skip_widened_mask
from engine.rewrite.simplify.no_ops import drop_idle_dropout, drop_no_ops, skip_sparse_reshape
from engine.rewrite.simplify.one_step import hoist_steps
from engine.rewrite.simplify.padding import fold_padding
from engine.rewrite.simplify.positions import count_in_integers
from engine.rewrite.simplify.products import unflatten_product, unstack_matrix
from engine.rewrite.simplify.ragged import (
    cancel_offsets,
    count_unit_rows,
    skip_gather_of_all,
    skip_joined_columns,
    skip_unit_ranges,
)
from engine.rewrite.simplify.specialise import specialise
from engine.rewrite.simplify.strides import hoist_strides
from engine.rewrite.simplify.unused import drop_unused

# The rules of one stage share a walk over the graph; the first that applies to a node wins.
_STAGES: Sequence[Sequence[Rule]] = (
    (
        expand_batch_norm,
        einsum_to_matmul,
        fuse_gelu,
        fuse_layer_norm,
        unflatten_product,
        skip_joined_columns,
    ),
    (
        drop_idle_dropout,
        expand_gather_or_zero,
        lower_cudnn,
        fuse_recurrent,
        skip_list,
        drop_no_ops,
        count_in_integers,
        cancel_offsets,
        count_unit_rows,
        skip_unit_ranges,
        skip_gather_of_all,
        skip_widened_mask,
        add_mask,
        measure_factors,
        unstack_matrix,
        skip_join,
    ),
    (fold_affine, fold_padding, skip_sparse_reshape, skip_unique, fuse_embedding_bag),
)


def optimise(graph: Graph, inputs: Sequence[Tensor], environment: Environment) -> Graph:
    """The same computation, for inputs of which no more than `inputs` state is known."""
    graph = specialise(drop_unused(graph), inputs, environment)
    for rules in _STAGES:
        graph = rewrite(graph, rules, environment)
    return hoist_steps(hoist_strides(graph, environment), environment)
