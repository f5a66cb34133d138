"""Stores large embedding tables as bfloat16, or as int8 with a scale for each row.

table[ids]  ->  float32(levels[ids]) * scales[ids]
"""

from collections import defaultdict
from collections.abc import Collection
from functools import cache

import numpy as np

from engine.dtypes import BFLOAT16, Array
from engine.ir.graph import Graph, Node, Tensor
from engine.ir.narrowing import LEAST_SCALE, Kind
from engine.ops.rules.views import holds_only
from engine.rewrite.builder import Builder, Environment, rewrite
from engine.rewrite.fuse.composites import Scope
from engine.rewrite.fuse.lookups import embedded_steps

FLOAT32 = np.dtype(np.float32)
_LEAST_BYTES = 1 << 20
_LEAST_INT8_WIDTH = 8  # beside a shorter row, its scale takes much of what int8 saves
_CHUNK_ITEMS = 1 << 20
_MAX_PRODUCT_BYTES = 128 << 20  # of a table and a recurrent layer's kernel, made at the load
_BAGS = {"EmbeddingBag"} | {
    f"SparseSegment{kind}{count}"
    for kind in ("Sum", "Mean", "SqrtN")
    for count in ("", "WithNumSegments")
}


def narrowable_tables(graph: Graph) -> list[str]:
    """Each goes by the name of its first look-up."""
    return list(dict.fromkeys(name for name, _ in _tables(graph).values()))


def narrow_tables(
    graph: Graph, kind: Kind, environment: Environment, keep: Collection[str] = ()
) -> Graph:
    """Those named in `keep` stay float32."""
    tables = {key: table for key, (name, table) in _tables(graph).items() if name not in keep}

    @cache
    def stored(key: int) -> tuple[Array, Array]:
        values, scales = map(environment.weights.shared, _narrowed(tables[key], kind))
        return values, scales

    def narrow(node: Node, builder: Builder) -> Tensor | None:
        if not _is_look_up(node) or (key := id(node.inputs[0].value)) not in tables:
            return None
        (values, scales), others = map(builder.constant, stored(key)), node.inputs[1:]
        if node.op in _BAGS:
            attrs = {**node.attrs, "base": node.op}
            return builder.add("NarrowBag", [values, *others, scales], attrs, node.dtypes)[0]
        (rows,) = builder.add("Gather", [values, *others], node.attrs, [values.dtype])
        rows = builder.call("Cast", rows, dtype=FLOAT32, DstT=FLOAT32)
        if scales.value.size:
            return builder.call("Mul", rows, builder.again(node, scales, *others))
        return rows

    return rewrite(graph, [narrow], environment) if tables else graph


def _is_look_up(node: Node) -> bool:
    if node.op == "Gather":
        return not node.attrs["batch_dims"] and holds_only(node.inputs[2], 0)
    return node.op in _BAGS


def _tables(graph: Graph) -> dict[int, tuple[str, Array]]:
    """By `id`, which is the same in every subgraph."""
    readers: dict[int, list[Node]] = defaultdict(list)
    needed = set()  # as float32, so that a narrow copy would only add to the memory
    for node in graph.walk():
        for position, tensor in enumerate(node.inputs):
            if not _is_large(tensor):
                continue
            if position == 0 and _is_look_up(node):
                readers[id(tensor.value)].append(node)
            elif node.op != "Dot":  # which packs a copy of its own
                needed.add(id(tensor.value))
        if node.op == "Recurrent" and (steps := embedded_steps(node, Scope(graph))):
            kernel = node.inputs[1].value  # the layer reads the table's product with it instead
            if kernel is not None and len(steps.table) * kernel[:1].nbytes <= _MAX_PRODUCT_BYTES:
                needed.add(id(steps.table))
    found = {key: (nodes[0].name, nodes[0].inputs[0].value) for key, nodes in readers.items()}
    return {key: each for key, each in found.items() if key not in needed and _fits(each[1])}


def _is_large(tensor: Tensor) -> bool:
    is_table = tensor.is_constant and tensor.dtype == FLOAT32 and tensor.value.ndim >= 2
    return is_table and tensor.value.nbytes >= _LEAST_BYTES


def _fits(table: Array) -> bool:
    """Not with a NaN, an infinity, or a value that would round to one."""
    return bool(np.maximum(table.max(), -table.min()) < 2.0**127)


def _narrowed(table: Array, kind: Kind) -> tuple[Array, Array]:
    """The values, and the scales that broadcast against them. bfloat16 has none."""
    if kind == "bfloat16" or table[0].size < _LEAST_INT8_WIDTH:
        return table.astype(BFLOAT16, order="C"), np.empty(0, FLOAT32)
    axes = tuple(range(1, table.ndim))
    largest = np.maximum(table.max(axes, keepdims=True), -table.min(axes, keepdims=True))
    scales = np.maximum(largest / np.float32(127), LEAST_SCALE)
    levels, count = np.empty(table.shape, np.int8), 1 + _CHUNK_ITEMS // table[0].size
    for start in range(0, len(table), count):  # no second float32 table is ever held
        rows = slice(start, start + count)
        levels[rows] = np.rint(table[rows] / scales[rows])
    return levels, scales
