"""Varied inputs that a model accepts, found by reading its graph and by trying them on it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.random import Generator

from engine import dtypes
from engine.compile.sample_strings import number_text, string_kinds
from engine.compile.warmup import rehearsal
from engine.dtypes import STRING, Array
from engine.errors import EngineError, InvalidInput
from engine.ir.graph import Graph, Node
from engine.ops.rules.views import RESHAPES
from engine.runtime.signature import Signature, Tensors, TensorSpec

_Shape = tuple[int, ...]
_Maker = Callable[[Generator, _Shape], Array]

_LENGTHS = (32, 224, 8, 1, 3, 16384)  # for sizes that a signature leaves free
_ID_COUNTS = (1000, 256, 100, 30, 10, 4, 2)
_TRIAL_SECONDS = 20.0
_MAX_ELEMENTS = 1 << 26


@dataclass(frozen=True)
class Recipe:
    specs: Mapping[str, TensorSpec]
    makers: Mapping[str, _Maker]
    length: int

    def inputs(self, rows: int, seed: int = 0) -> Tensors:
        rng, made = np.random.default_rng(seed), {}
        for alias, spec in self.specs.items():
            declared = spec.shape or ()
            shape = [
                (self.length if i else rows) if n is None else n for i, n in enumerate(declared)
            ]
            if dtypes.is_opaque(spec.dtype) or math.prod(shape) > _MAX_ELEMENTS:
                raise InvalidInput(f"No value can be made for input {alias!r}.")
            values = _structure(alias, shape, rows)
            if values is None:
                values = self.makers[alias](rng, tuple(shape))
            made[alias] = np.asarray(values).astype(spec.dtype)
        return made


def find_recipe(signature: Signature, judge: Signature | None = None) -> Recipe:
    """The most varied inputs that `judge`, by default the signature itself, does not reject.

    This runs the judge, and so may change its state. Raises InvalidInput if it rejects them all.
    """
    steps = signature.plan.steps if signature.plan else ()
    nodes = list(Graph((), [node for step in steps for node in step.nodes], ()).walk())
    recipe, answer = _plainest(signature.inputs, nodes, judge or signature)
    cast_to_ids, plain = _cast_to_integers(nodes), _nans(answer)
    for alias, spec in signature.inputs.items():
        if spec.dtype.kind in "iu" or alias in cast_to_ids:
            most = np.iinfo(spec.dtype).max + 1 if spec.dtype.kind in "iu" else _ID_COUNTS[0]
            # Any number passes for a mask, but makes nonsense of what the model computes.
            most = 2 if "mask" in alias.lower() else most
            for count in (count for count in _ID_COUNTS if count <= most):
                # The extremes alone are tried: random ids might miss one that is out of range.
                extremes = (_with(recipe, alias, _filled(id_)) for id_ in (count - 1, 0))
                # JAX refuses none, but looks it up as NaN.
                if all(_nans(_trial(each, judge or signature)) <= plain for each in extremes):
                    recipe = _with(recipe, alias, partial(_integers, count))
                    break
    return recipe


def _nans(answer: Tensors | EngineError) -> float:
    if isinstance(answer, EngineError):
        return math.nan  # which passes no comparison
    return sum(int(np.sum(array != array)) for array in answer.values())


def _with(recipe: Recipe, alias: str, maker: _Maker) -> Recipe:
    return replace(recipe, makers={**recipe.makers, alias: maker})


def _plainest(
    specs: Mapping[str, TensorSpec], nodes: Sequence[Node], judge: Signature
) -> tuple[Recipe, Tensors]:
    """Inputs that give no values or only NaN, such as too short a sound, are the last resort."""
    faults, hollow = [], []
    for recipe in _candidates(specs, nodes):
        answer = _trial(recipe, judge)
        if isinstance(answer, EngineError):
            faults.append(answer)
        elif any(np.any(array == array) for array in answer.values()):
            return recipe, answer
        else:
            hollow.append((recipe, answer))
    if not hollow:
        raise InvalidInput(f"The model rejects made-up inputs: {faults[0]}")
    return hollow[0]


def _candidates(specs: Mapping[str, TensorSpec], nodes: Sequence[Node]) -> Iterator[Recipe]:
    shapes, kinds = [s.shape for s in specs.values()], {s.dtype.kind for s in specs.values()}
    for any_shape, length, text, integer in product(
        [(None,), (), (None, None)] if None in shapes else [()],
        _LENGTHS if any(None in (shape or ())[1:] for shape in shapes) else [1],
        string_kinds(nodes) if "O" in kinds else [number_text],
        (1, 0) if kinds & {"i", "u"} else [0],
    ):
        by_kind: dict[str, Any] = {
            "O": partial(_strings, text),
            "b": _booleans,
            **dict.fromkeys("iu", _filled(integer)),
        }
        makers = {a: by_kind.get(spec.dtype.kind, Generator.random) for a, spec in specs.items()}
        shaped = {a: replace(s, shape=any_shape) for a, s in specs.items() if s.shape is None}
        yield Recipe({**specs, **shaped}, makers, length)


def _trial(recipe: Recipe, judge: Signature) -> Tensors | EngineError:
    try:
        with rehearsal(_TRIAL_SECONDS):
            return judge(recipe.inputs(rows=1))
    except EngineError as error:
        return error


def _booleans(rng: Generator, shape: _Shape) -> Array:
    """A lone one most often switches training on."""
    return _integers(2 if shape else 1, rng, shape)


def _filled(value: int) -> _Maker:
    return lambda _, shape: np.full(shape, value)


def _integers(count: int, rng: Generator, shape: _Shape) -> Array:
    return rng.integers(0, count, shape)


def _strings(make: Callable[[Generator], bytes], rng: Generator, shape: _Shape) -> Array:
    return np.array([make(rng) for _ in range(math.prod(shape))], STRING).reshape(shape)


def _structure(alias: str, shape: list[int], rows: int) -> Array | None:
    """The parts of a sparse or ragged input that place one value in each row."""
    part = alias.rpartition("/")[2] if "/" in alias else ""
    if part.startswith("row_splits_"):
        return np.arange(rows + 1)
    if part == "indices" and len(shape) == 2:
        return np.pad(np.arange(rows)[:, None], [(0, 0), (0, shape[1] - 1)])
    if part == "dense_shape" and len(shape) == 1:
        return np.array([rows] + [1] * (shape[0] - 1))
    return None


def _cast_to_integers(nodes: Sequence[Node]) -> set[str]:
    """Keras inputs are floats unless told otherwise, even those that hold an embedding's ids."""
    aliases = set()
    for node in nodes:
        if node.op == "Cast" and node.dtypes[0].kind in "iu":
            source = node.inputs[0]
            while source.node.op in (*RESHAPES, "StridedSlice"):
                source = source.node.inputs[0]
            if source.is_input and dtypes.is_float(source.dtype):
                aliases.add(source.node.name)
    return aliases
