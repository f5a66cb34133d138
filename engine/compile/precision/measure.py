"""Measures how far the answers in a lower precision are from float32's."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from engine import dtypes
from engine.dtypes import Array
from engine.ir.graph import Graph, Tensor
from engine.ops.rules.views import RESHAPES
from engine.runtime.precision import OutputError

# An error of e leaves a cosine of about 1 - e² / 2.
TOLERANCES = {
    "int8": {"values": 0.08, "scores": 0.05, "many scores": 0.035, "labels": 0.02},
    "bfloat16": {"values": 0.03, "scores": 0.02, "many scores": 0.015, "labels": 0.01},
}
_MANY_CLASSES = 100  # the best two are then often close, and a smaller error swaps them
_MASK_SIZES = (90.0, 900.0, 9e3, 9e5)
_MASK_GAP = 10.0
_SCORERS = ("Softmax", "LogSoftmax", "Sigmoid", "Dot", "Convolution")
_PASSED_THROUGH = (*RESHAPES, "Cast", "Check", "EnsureShape", "Identity", "Transpose")
_WITH_CONSTANT = ("Add", "Sub", "Mul", "RealDiv")


def kinds_of(aliases: Iterable[str], graph: Graph) -> dict[str, str]:
    """Of the outputs that can be compared."""
    pairs = zip(aliases, graph.outputs, strict=True)
    return {alias: _kind(output) for alias, output in pairs if not dtypes.is_opaque(output.dtype)}


def _kind(output: Tensor) -> str:
    """Scores come from a softmax, a sigmoid or a linear layer."""
    is_image = output.dtype == np.uint8 and (output.rank or 0) >= 3
    if not (dtypes.is_float(output.dtype) or output.dtype.kind == "c" or is_image):
        return "labels"
    node = output.node
    while True:
        computed = [tensor for tensor in node.inputs if not tensor.is_constant]
        if node.op in _PASSED_THROUGH:
            node = node.inputs[0].node
        elif node.op in _WITH_CONSTANT and len(computed) == 1:
            node = computed[0].node
        else:
            break
    if is_image or node.op not in _SCORERS:
        return "values"
    classes = (output.shape or (1,))[-1]
    return "many scores" if isinstance(classes, int) and classes >= _MANY_CLASSES else "scores"


def measure(
    got: Sequence[Array | None], wanted: Sequence[Array], kind: str, tolerance: float
) -> OutputError:
    """Of one output, over examples. One that was refused, or has another shape, is all wrong."""
    pairs = [
        (ours, theirs)
        for ours, theirs in zip(got, wanted, strict=True)
        if ours is not None and ours.shape == theirs.shape
    ]
    wrong = len(wanted) - len(pairs)
    if kind == "labels":
        changed = sum(np.mean(ours != theirs) for ours, theirs in pairs if theirs.size)
        return OutputError(kind, float(changed + wrong) / len(wanted), tolerance)
    pairs = [(_real(ours), _real(theirs)) for ours, theirs in pairs if theirs.size]
    with np.errstate(all="ignore"):
        squared = _squared_errors(pairs, is_centred=kind != "values")
        error = math.sqrt((squared + wrong) / len(wanted))
        error = math.inf if math.isnan(error) else error  # which would pass every comparison
        top_class = _top_class(pairs) if kind != "values" else None
        return OutputError(kind, error, tolerance, top_class, _least_cosine(pairs))


def _real(array: Array) -> Array:
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], -1)
    return np.atleast_1d(array.astype(float))


def _squared_errors(pairs: Sequence[tuple[Array, Array]], is_centred: bool) -> float:
    """The sum of the examples' squared relative errors. Masks are measured apart from the rest."""
    for ours, theirs in pairs:
        odd = ~(np.isfinite(ours) & np.isfinite(theirs))
        if not np.array_equal(ours[odd], theirs[odd], equal_nan=True):
            return math.inf
    if not pairs:
        return 0.0
    bound, totals = _mask_bound([theirs for _, theirs in pairs]), []
    for is_mask in (False, True):
        gaps, sizes = [], []
        for ours, theirs in pairs:
            chosen = np.isfinite(theirs) & ((np.abs(theirs) >= bound) == is_mask)
            if chosen.any():
                gaps.append(np.mean((ours - theirs)[chosen] ** 2))
                spread = _centred(theirs, chosen) if is_centred and not is_mask else theirs
                sizes.append(np.mean(spread[chosen] ** 2))
        if sizes:  # an example near zero is measured against a typical one
            scales = np.maximum(sizes, np.median(sizes) or np.mean(sizes))
            totals.append(float(np.where(np.equal(gaps, 0), 0, gaps / scales).sum()))
    return max(totals, default=0.0)


def _centred(scores: Array, chosen: Array) -> Array:
    """What all classes share decides nothing, and would hide an error that does."""
    counts = chosen.sum(-1, keepdims=True)
    means = np.where(chosen, scores, 0).sum(-1, keepdims=True) / counts
    return np.where(counts > 1, scores - means, scores)


def _mask_bound(outputs: Sequence[Array]) -> float:
    """The size from which values are masks: those that stand far off from all the others."""
    sizes = np.abs(np.concatenate([each[np.isfinite(each)] for each in outputs]))
    for bound in _MASK_SIZES:
        large, rest = sizes[sizes >= bound], sizes[sizes < bound]
        if large.size and rest.any() and large.min() > _MASK_GAP * np.sqrt(np.mean(rest**2)):
            return bound
    return math.inf


def _top_class(pairs: Sequence[tuple[Array, Array]]) -> float | None:
    same = [np.ravel(a.argmax(-1) == b.argmax(-1)) for a, b in pairs if b.shape[-1] > 1]
    return float(np.concatenate(same).mean()) if same else None


def _least_cosine(pairs: Sequence[tuple[Array, Array]]) -> float | None:
    bound, cosines = _mask_bound([b for _, b in pairs]) if pairs else 0, []
    for ours, theirs in pairs:
        a, b = (each[np.abs(theirs) < bound] for each in (ours, theirs))
        if b.size > 1 and b.any():
            cosines.append(np.nan_to_num(a @ b / np.linalg.norm(a) / np.linalg.norm(b)))
    return float(min(cosines)) if cosines else None
