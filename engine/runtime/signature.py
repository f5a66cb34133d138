"""One callable entry point of a model: named arrays in, named arrays out."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from engine import dtypes
from engine.dtypes import STRING, Array, DType
from engine.errors import InvalidInput
from engine.ir.explanation import Declined
from engine.ops.core.plumbing import fits
from engine.runtime.placement import Placement
from engine.runtime.plan import Plan
from engine.runtime.precision import Precision

Tensors = dict[str, Array]


@dataclass(frozen=True)
class TensorSpec:
    dtype: DType
    shape: tuple[int | None, ...] | None  # as declared; None where it is unknown

    def admits(self, shape: tuple[int, ...]) -> bool:
        return self.shape is None or fits(shape, self.shape)

    def shape_text(self) -> str:
        if self.shape is None:
            return "any shape"
        return str([-1 if size is None else size for size in self.shape])


@dataclass(frozen=True, eq=False, kw_only=True)
class Signature:
    name: str
    method_name: str
    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    defaults: Mapping[str, Array]
    stateful: bool  # it reads or writes state that requests change
    is_seeded: bool = False  # it draws from a generator that goes on from call to call
    unbatchable_reason: str | None  # None: proven that rows do not affect each other
    has_row_outputs: bool  # False: proven that some output has no row for each input row
    cost_follows_shapes: bool  # no input value can make a call take longer
    plan: Plan | None  # for inputs of the declared shapes
    # Inputs in the order of `inputs`, whether they have their declared shapes, and the positions
    # of the outputs to compute (none: all).
    execute: Callable[[Sequence[Array], bool, tuple[int, ...]], Sequence[Array]]
    # Takes inputs of the declared shapes. It gives all outputs within about a millisecond, or None.
    try_briefly: Callable[..., Sequence[Array] | None] | None = None
    # Makes one input of several requests' rows, in a form that `execute` takes.
    join: Callable[[Sequence[Array]], Array] = np.concatenate
    # TensorFlow's dtype numbers of the outputs that are quantised.
    quantised: Mapping[str, int] = field(default_factory=dict)
    # The features of tf.Examples that it parses, and only as floats.
    float_features: Set[str] = frozenset()
    declined: Sequence[Declined] = ()  # why patterns and back ends left nodes as they are
    placement: Placement = field(default_factory=Placement)
    precision: Precision | None = None  # if a lower one was asked for

    def __call__(
        self, inputs: Mapping[str, Any] | ArrayLike, outputs: Sequence[str] = ()
    ) -> Tensors:
        """Run on arrays, lists or scalars. A single input needs no name."""
        return self.run(self.check(self.converted(inputs), outputs), outputs)

    def converted(self, inputs: Mapping[str, Any] | ArrayLike) -> Tensors:
        if not isinstance(inputs, Mapping):
            inputs = {self._only_input(): inputs}
        return {
            alias: _convert(alias, value, self.inputs[alias]) if alias in self.inputs else value
            for alias, value in inputs.items()
        }

    def _only_input(self) -> str:
        needed = [alias for alias in self.inputs if alias not in self.defaults] or list(self.inputs)
        if len(needed) != 1:
            raise InvalidInput(
                f"Signature {self.name!r} takes inputs {list(self.inputs)}, so pass a dict of them."
            )
        return needed[0]

    def check(self, inputs: Tensors, outputs: Sequence[str] = ()) -> Tensors:
        """Check names and dtypes, and return the inputs with defaults filled in."""
        if inputs.keys() != self.inputs.keys():
            inputs = {**self.defaults, **inputs}
            if inputs.keys() != self.inputs.keys():
                raise InvalidInput(self._name_mismatch(inputs))
        for alias, spec in self.inputs.items():
            if inputs[alias].dtype != spec.dtype:
                raise InvalidInput(
                    f"Input {alias!r} must be {dtypes.name(spec.dtype)}, "
                    f"but {dtypes.name(inputs[alias].dtype)} was sent."
                )
        if outputs and len(self.outputs.keys() & set(outputs)) != len(outputs):
            raise InvalidInput(
                f"The requested outputs {list(outputs)} must be distinct ones of "
                f"{list(self.outputs)}."
            )
        return inputs

    def _name_mismatch(self, inputs: Tensors) -> str:
        missing = sorted(self.inputs.keys() - inputs.keys())
        unknown = sorted(inputs.keys() - self.inputs.keys())
        faults = [f"{kind} {n}" for kind, n in (("missing", missing), ("unknown", unknown)) if n]
        return f"Signature {self.name!r} takes inputs {list(self.inputs)}: {', '.join(faults)}."

    def admits(self, inputs: Tensors) -> bool:
        """Whether the inputs have their declared shapes, which TensorFlow does not enforce."""
        return all(spec.admits(inputs[alias].shape) for alias, spec in self.inputs.items())

    def run(self, inputs: Tensors, outputs: Sequence[str] = ()) -> Tensors:
        """Run on inputs that have passed `check`. The results may be read-only."""
        declared = self.admits(inputs)
        positions = tuple(map(list(self.outputs).index, outputs)) if outputs else ()
        try:
            with np.errstate(all="ignore"):
                results = self.execute([inputs[a] for a in self.inputs], declared, positions)
        except InvalidInput as error:
            if declared:
                raise
            raise type(error)(f"{self._shape_mismatch(inputs)} {error}") from error
        return dict(zip(outputs or self.outputs, results, strict=True))

    def _shape_mismatch(self, inputs: Tensors) -> str:
        faults = []
        for alias, spec in self.inputs.items():
            shape = inputs[alias].shape
            if not spec.admits(shape):
                faults.append(
                    f"Input {alias!r} has shape {list(shape)}, but the signature declares "
                    f"{spec.shape_text()}."
                )
                if spec.admits((1, *shape)):
                    faults.append("To send one example, wrap it in an outer list.")
        return " ".join(faults)


def _convert(alias: str, value: Any, spec: TensorSpec) -> Array:
    try:
        if spec.dtype == STRING:
            texts = np.array(value, STRING)
            if {*map(type, texts.flat)} <= {bytes}:
                return texts
            encoded = [
                t.encode() if isinstance(t, str) else bytes(memoryview(t)) for t in texts.flat
            ]
            return np.array(encoded, STRING).reshape(texts.shape)
        if isinstance(value, np.ndarray | np.generic):
            return _cast(np.asarray(value), spec.dtype)
        natural = np.asarray(value)
        if natural.size and natural.dtype.kind == "f" and spec.dtype.kind in "iub":
            raise TypeError("it holds fractions")
        return np.array(value, spec.dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidInput(
            f"Input {alias!r} cannot be made a {dtypes.name(spec.dtype)} tensor: {error}"
        ) from error


def _cast(array: Array, dtype: DType) -> Array:
    """To another width of its own kind. `check` refuses any other kind."""
    if array.dtype == dtype:
        return array
    kinds = {array.dtype.kind, dtype.kind}
    is_inexact = kinds == {"c"} or (dtypes.is_float(array.dtype) and dtypes.is_float(dtype))
    if not (is_inexact or kinds <= {"i", "u"}):
        return array
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        faulty = np.isinf(cast) & np.isfinite(array) if is_inexact else cast != array
    if faulty.any():
        raise OverflowError(f"{array[faulty][0]} does not fit")
    return cast
