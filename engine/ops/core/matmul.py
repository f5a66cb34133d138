"""Matrix products and Einstein summation."""

import math
import string
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import SHARED, Rows, State
from engine.dtypes import Array, DType
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import in_step, only, require
from engine.ir.dims import Dim, Shape
from engine.ir.facts import rank, shape
from engine.ir.graph import Node
from engine.ir.narrowing import Narrowing
from engine.limits import check_allocation
from engine.ops.core.narrowed import narrowed_product
from engine.ops.operands import check_min_rank, widen
from engine.ops.registry import op
from engine.ops.rules.padding import step_by_step_rows


def matrix_product(a: Array, b: Array) -> Array:
    if a.shape[-1] != b.shape[-2]:
        raise InvalidInput(f"Matrices of shapes {a.shape} and {b.shape} cannot be multiplied.")
    batch = a.shape[:-2] if b.ndim == 2 else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = check_allocation((*batch, a.shape[-2], b.shape[-1]), a.dtype)
    if b.ndim == 2 and a.ndim > 2:  # one large product is faster than many small ones
        return (a.reshape(math.prod(a.shape[:-1]), a.shape[-1]) @ b).reshape(shape)
    return a @ b


def adjoint_of(matrices: Array) -> Array:
    return (matrices.conj() if matrices.dtype.kind == "c" else matrices).mT


def _dot_shape(node: Node) -> Shape:
    (left, right), (flip_left, flip_right) = map(shape, node.inputs), node.attrs["transposes"]
    require(min(len(left), len(right)) >= 2)
    batch = dims.broadcast(left[:-2], right[:-2])
    return (*batch, left[-1 if flip_left else -2], right[-2 if flip_right else -1])


def _contraction(node: Node, states: list[State], inputs: list[str], output: str) -> State:
    """Rows survive if they carry one label, which is kept, and on which nothing else varies."""
    pairs = list(zip(inputs, states, strict=True))
    label, rows = only({(ls[s.axis], replace(s, axis=0)) for ls, s in pairs if isinstance(s, Rows)})
    require(label in output)
    for tensor, (labels, state) in zip(node.inputs, pairs, strict=True):
        require(labels.count(label) <= 1)
        if not isinstance(state, Rows):
            require(state is SHARED)
            require(label not in labels or shape(tensor)[labels.index(label)] == 1)
    return replace(rows, axis=output.index(label))


def _dot_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    batch = "".join(map(chr, range(rank(node.outputs[0]) - 2)))
    inputs = [
        batch[len(batch) + 2 - rank(tensor) :] + (matrix[::-1] if flipped else matrix)
        for tensor, matrix, flipped in zip(
            node.inputs, ("mk", "kn"), node.attrs["transposes"], strict=True
        )
    ]
    return _contraction(node, states, inputs, batch + "mn")


@op("Dot", schema="", shape=_dot_shape, rows=[step_by_step_rows, _dot_rows])
def dot(
    x: Array,
    y: Array,
    *,
    transposes: tuple[bool, bool],
    broadcasts: bool,
    dtype: DType,
    narrowing: Narrowing | None = None,
) -> Array:
    """The products of the matrices on the last two axes, as `dtype`."""
    check_min_rank(x, 2, "The left input")
    check_min_rank(y, 2, "The right input")
    if not broadcasts and x.shape[:-2] != y.shape[:-2]:
        raise InvalidInput(f"Shapes {x.shape} and {y.shape} must have the same batch axes.")
    x, y = widen(x.astype(dtype, copy=False)), widen(y.astype(dtype, copy=False))
    x, y = x.mT if transposes[0] else x, y.mT if transposes[1] else y
    if narrowing:
        return narrowed_product(matrix_product, x, y, narrowing, (-1,))
    return matrix_product(x, y)


def parse_equation(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The labels of each input's axes and of the output's.

    An ellipsis becomes letters that the equation does not use. Only their axes may broadcast.
    """
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if not arrow or len(terms) != len(ranks):
        raise InvalidInput(f"Equation {equation!r} needs an arrow and {len(ranks)} inputs.")
    unnamed = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    for term, axes, count in zip(terms, ranks, unnamed, strict=True):
        if count < 0 or (count and "..." not in term):
            raise InvalidInput(f"{term!r} in {equation!r} does not fit an input of rank {axes}.")
    spare = "".join(c for c in string.ascii_letters if c not in equation)[: max(unnamed)]
    if len(spare) < max(unnamed):
        raise InvalidInput(f"Equation {equation!r} has more than 52 axes.")
    if spare and "..." not in output:
        raise InvalidInput(f"The output of {equation!r} needs an ellipsis for {len(spare)} axes.")
    inputs = [
        term.replace("...", spare[len(spare) - count :], 1)
        for term, count in zip(terms, unnamed, strict=True)
    ]
    output = output.replace("...", spare, 1)
    if "." in "".join(inputs) or not set(output) <= set("".join(inputs)):
        raise InvalidInput(f"Equation {equation!r} has a stray dot or output label.")
    return inputs, output


def einsum_labels(node: Node) -> tuple[list[str], str]:
    return parse_equation(node.attrs["equation"], list(map(rank, node.inputs)))


def _einsum_shape(node: Node) -> Shape:
    inputs, output = einsum_labels(node)
    found: dict[str, list[Dim]] = {}
    for labels, tensor in zip(inputs, node.inputs, strict=True):
        for label, size in in_step(labels, shape(tensor)):
            found.setdefault(label, []).append(size)

    def size_of(label: str) -> Dim:
        if label in node.attrs["equation"]:
            return dims.same(*found[label])
        return dims.broadcast(*((size,) for size in found[label]))[0]  # part of an ellipsis

    return tuple(map(size_of, output))


def _einsum_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    return _contraction(node, states, *einsum_labels(node))


@op("Einsum", shape=_einsum_shape, rows=[step_by_step_rows, _einsum_rows])
def einsum(inputs: list[Array], *, equation: str) -> Array:
    terms, output = parse_equation(equation, [x.ndim for x in inputs])
    sizes = _label_sizes(inputs, terms, equation)
    shape = check_allocation((sizes[label] for label in output), inputs[0].dtype)
    distinct = "".join(dict.fromkeys(output))
    result, labels = widen(inputs[0]), terms[0]
    if len(inputs) == 2:
        result, labels = _contract(result, labels, widen(inputs[1]), terms[1], distinct, sizes)
    result = _relabel(result, labels, distinct)
    if distinct == output:
        return result
    inflated = np.zeros(shape, result.dtype)  # a repeated output label stands for a diagonal
    _relabel(inflated, output, distinct)[...] = result
    return inflated


def _label_sizes(inputs: list[Array], terms: list[str], equation: str) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for x, term in zip(inputs, terms, strict=True):
        for label, size in zip(term, x.shape, strict=True):
            known = sizes.setdefault(label, size)
            if known != size and (label in equation or 1 not in (known, size)):
                shapes = " and ".join(str(x.shape) for x in inputs)
                raise InvalidInput(f"Shapes {shapes} do not fit {equation!r}: {known} != {size}.")
            sizes[label] = size if known == 1 else known
    return sizes


def _relabel(x: Array, labels: str, wanted: str) -> Array:
    """Take diagonals, sum over the labels that are not wanted, and transpose."""
    return np.einsum(x, [labels.index(c) for c in labels], [labels.index(c) for c in wanted])


def _contract(
    a: Array, a_labels: str, b: Array, b_labels: str, output: str, sizes: dict[str, int]
) -> tuple[Array, str]:
    """One batched matrix product, so that BLAS does the work."""
    shared = [c for c in dict.fromkeys(a_labels) if c in b_labels]
    batch = "".join(c for c in shared if c in output)
    summed = "".join(c for c in shared if c not in output)
    rows = "".join(c for c in output if c not in b_labels)
    columns = "".join(c for c in output if c not in a_labels)

    def matrices(x: Array, labels: str, first: str, second: str) -> Array:
        x = _relabel(x, labels, batch + first + second)
        merged = [math.prod(sizes[c] for c in group) for group in (first, second)]
        return x.reshape(*x.shape[: len(batch)], *merged)

    product = matrices(a, a_labels, rows, summed) @ matrices(b, b_labels, summed, columns)
    labels = batch + rows + columns
    return product.reshape([sizes[c] for c in labels]), labels
