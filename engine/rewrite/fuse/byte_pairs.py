"""Replaces the loop of keras-hub's BytePairTokenizer, and the cache that it fills, with one op.

The graph looks each word's fingerprint up in a table. If some are missing, it merges their byte
pairs in a loop, adds them to the table and looks again. That table would grow with every new word
and make requests run one at a time, and the loop takes quadratic time in a word's length.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from engine.dtypes import RESOURCE, STRING, Array
from engine.ir.decline import only, require
from engine.ir.facts import constant
from engine.ir.graph import Graph, Node, Tensor
from engine.ir.op import Effect
from engine.ops.binding import bind
from engine.ops.context import Context
from engine.ops.state.table_types import StaticTable
from engine.ops.state.tables import table_of
from engine.rewrite.builder import Builder, Environment, rewrite
from engine.rewrite.simplify.specialise import specialise

_FIND, _INSERT = "LookupTableFindV2", "LookupTableInsertV2"
_SAMPLES, _LONGEST_SAMPLE = 40, 24
_LARGEST_CONE = 64  # nodes


def skip_byte_pair_caches(graph: Graph, context: Context) -> Graph:
    """Runs before it is settled which tables requests change: the cache is then none of them."""
    if not {"Fingerprint", _INSERT, "While"} <= {node.op for node in graph.walk()}:
        return graph
    environment = Environment(context)
    return rewrite(specialise(graph, graph.inputs, environment), [_fuse], environment)


def _of_op(op: str, nodes: Iterable[Node]) -> Node:
    return only(node for node in nodes if node.op == op)


def _fuse(node: Node, builder: Builder) -> Tensor | None:
    if node.op != "If" or node.dtypes != (STRING,):
        return None
    from engine.ops.tokenisers.byte_pairs import merge_byte_pairs

    missing = node.attrs["then_branch"]
    lookup = _of_op(_FIND, (tensor.node for tensor in node.inputs))
    cache, loop = table_of(lookup), _of_op("While", missing.nodes)
    writer = only(each for each in missing.walk() if Effect.WRITES in each.effect)
    require(writer.op == _INSERT and table_of(writer) is cache and not cache.value_shape)
    require(node.effect & (Effect.RANDOM | Effect.SCRATCH) is Effect.NONE)
    require([each.attrs.get("kind") for each in loop.attrs["cond"].nodes] == ["Any"])
    ranking = _of_op(_FIND, loop.attrs["body"].walk())
    spelling = _of_op(_FIND, (tensor.node for tensor in loop.inputs))
    require(spelling.inputs[1].node.op == "StringSplit")
    require(all(isinstance(table_of(each), StaticTable) for each in (ranking, spelling)))
    handles = {t.value for each in missing.walk() for t in each.inputs if t.dtype == RESOURCE}
    require(handles == set(map(table_of, (lookup, ranking, spelling))))

    (words,) = _cone([lookup.inputs[1]], until="Fingerprint").inputs
    every_byte = np.array([bytes([byte]) for byte in range(256)], STRING)
    alphabet = tuple(table_of(spelling).find(every_byte, constant(spelling.inputs[2])))
    ranks, no_rank = table_of(ranking), constant(ranking.inputs[2])
    require(not no_rank.ndim and (ranks.export()[1] < no_rank).all())
    samples = _samples(ranks.export()[0], alphabet)
    wanted = merge_byte_pairs(samples, ranks, no_rank, alphabet=alphabet)
    _require_same(_cone(node.outputs, given=words), cache, samples, wanted)

    merged = builder.call(
        "MergeBytePairs", words, ranking.inputs[0], ranking.inputs[2], alphabet=alphabet
    )
    is_preset = builder.call(
        "NotEqual", lookup.outputs[0], builder.constant(b"", STRING), dtype=np.dtype(bool)
    )
    return builder.call("Select", is_preset, lookup.outputs[0], merged, dtype=STRING)


def _cone(outputs: Sequence[Tensor], given: Tensor | None = None, until: str = "") -> Graph:
    """What computes `outputs` from one tensor: `given`, or the input of the op `until`."""
    nodes, sources = dict[Node, None](), set[Tensor]()

    def visit(tensor: Tensor, is_source: bool) -> None:
        if tensor.is_constant or tensor.node in nodes:
            return
        if is_source or tensor is given or tensor.is_input:
            sources.add(tensor)
            return
        require(len(visited) < _LARGEST_CONE)
        visited.append(tensor)
        for each in tensor.node.inputs:
            visit(each, tensor.node.op == until)
        nodes[tensor.node] = None

    visited: list[Tensor] = []
    for output in outputs:
        visit(output, False)
    require(given is None or sources == {given})
    return Graph([only(sources)], list(nodes), outputs)


def _run(graph: Graph, *inputs: Any) -> list[Any]:
    values = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        run = bind(node.copy(node.inputs, node.map_subgraphs(lambda body: partial(_run, body))))
        results = run(*(values.get(tensor, tensor.value) for tensor in node.inputs))
        values.update(zip(node.outputs, results, strict=True))
    return [values.get(tensor, tensor.value) for tensor in graph.outputs]


def _samples(pairs: Array, alphabet: Sequence[bytes]) -> Array:
    """Words in which merges of all ranks apply, overlap and compete."""
    bytes_of = {letter.decode(errors="replace"): byte for byte, letter in enumerate(alphabet)}
    chosen = [*pairs[:_SAMPLES], *pairs[:: len(pairs) // _SAMPLES + 1]]
    texts = [pair.decode(errors="replace").replace(" ", "") for pair in chosen]
    words = [bytes(bytes_of[letter] for letter in text if letter in bytes_of) for text in texts]
    words += [a + b + a for a, b in zip(words, reversed(words), strict=True)]
    words += [bytes([byte]) * (byte % 5 + 1) for byte in range(256)]
    return np.array([word[:_LONGEST_SAMPLE] for word in words], STRING)


def _require_same(original: Graph, cache: Any, words: Array, merged: Array) -> None:
    """The loop has 150 nodes, which vary with each release. So its answers are compared."""
    presets, cache.entries = cache.entries, {}
    try:
        for some in (slice(None, None, 2), slice(None)):  # with an empty cache, and then half full
            (found,) = _run(original, words[some])
            require(np.array_equal(found, merged[some]), "its loop is not that of byte pairs")
    finally:
        cache.entries = presets
