"""One row of inputs to show to a person, found while the model serves."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from engine.compile.breakdown import every_step
from engine.compile.composite_parts import Part, parts_of
from engine.compile.sample_inputs import find_recipe
from engine.compile.warmup import rehearsal
from engine.dtypes import STRING, Array
from engine.errors import DeadlineExceeded, InvalidInput
from engine.runtime.signature import Signature, Tensors, TensorSpec

_MAX_WIDTHS = 8


def rehearsing(signature: Signature, seconds: float) -> Signature:
    """The same, for made-up inputs. All its calls together get that long."""
    assert not signature.stateful
    deadline = time.monotonic() + seconds

    def execute(
        inputs: Sequence[Array], declared: bool, wanted: tuple[int, ...]
    ) -> Sequence[Array]:
        if (left := deadline - time.monotonic()) <= 0:
            raise DeadlineExceeded(f"The trials took more than {seconds:g} s.")
        with rehearsal(left):
            return signature.execute(inputs, declared, wanted)

    return replace(signature, execute=execute)


def accepted_inputs(signature: Signature) -> Tensors:
    """Runs the signature. Raises InvalidInput if it rejects all that can be made up."""
    faults = []
    for reading in _readings(signature):
        try:
            return _found(*reading)
        except InvalidInput as error:
            faults.append(error)
    raise faults[0]


def _readings(signature: Signature) -> Iterator[tuple[Signature, Mapping[str, Part], int]]:
    """Ways to understand what it declares, likeliest first."""
    parts = parts_of(signature.inputs)
    is_sparse = any(part.kind == "sparse" for part in parts.values())
    for width in _widths(signature) if is_sparse else [1]:
        yield signature, parts, width
    if parts != (declared := {alias: part for alias, part in parts.items() if part.is_declared}):
        yield signature, declared, 1
    # Old exports leave shapes out, and so seem to declare scalars.
    if loose := {a: replace(s, shape=None) for a, s in signature.inputs.items() if s.shape == ()}:
        execute = partial(_run_by_name, signature, list(signature.inputs), {})
        yield replace(signature, inputs={**signature.inputs, **loose}, execute=execute), parts, 1


def guessed_inputs(signature: Signature) -> Tensors:
    """The likeliest inputs, from the graph alone. Nothing runs."""

    def take_small_numbers(inputs: Sequence[Array], *_: object) -> Sequence[Array]:
        if any(array.dtype.kind in "iuf" and np.any(array > 1) for array in inputs):
            raise InvalidInput("It may be an id that is out of range.")
        return [np.zeros(1)] * len(signature.outputs)

    # A number of unknown rank is safest as a scalar, which goes with any shape.
    scalars = {
        alias: replace(spec, shape=())
        for alias, spec in signature.inputs.items()
        if spec.shape is None and spec.dtype != STRING
    }
    judge = replace(signature, inputs={**signature.inputs, **scalars}, execute=take_small_numbers)
    return _found(judge, parts_of(signature.inputs), 1)


def _found(signature: Signature, parts: Mapping[str, Part], width: int) -> Tensors:
    """The parts hold one value in one row, and the recipe chooses all else."""
    fixed = {
        alias: _structure(part, signature.inputs[alias], width)
        for alias, part in parts.items()
        if part.role != "values"
    }
    free = {alias: spec for alias, spec in signature.inputs.items() if alias not in fixed}
    execute = partial(_run_by_name, signature, list(free), fixed)
    made = find_recipe(replace(signature, inputs=free, execute=execute)).inputs(rows=1) | fixed
    return {alias: made[alias] for alias in signature.inputs}


def _run_by_name(
    signature: Signature, aliases: list[str], fixed: Tensors, inputs: Sequence[Array], *_: object
) -> Sequence[Array]:
    """The signature itself judges whether they have their declared shapes."""
    return list(signature.run(dict(zip(aliases, inputs, strict=True)) | fixed).values())


def _structure(part: Part, spec: TensorSpec, width: int) -> Array:
    size = (spec.shape or [None])[-1] or 2
    if part.role == "indices":
        return np.zeros((1, size), spec.dtype)
    if part.role == "dense_shape":
        return np.array([1] * (size - 1) + [width], spec.dtype)
    return np.minimum(np.arange(size), 1).astype(spec.dtype)


def _widths(signature: Signature) -> Iterator[int]:
    """A sparse input that is multiplied by a weight must be as wide as that is high."""
    steps = every_step(signature.plan) if signature.plan else ()
    constants = (t for step in steps for n in step.nodes for t in n.inputs if t.is_constant)
    heights = (size for tensor in constants for size in getattr(tensor.value, "shape", ())[:2])
    yield from list(dict.fromkeys([1, *heights]))[:_MAX_WIDTHS]
