"""Optionals, and the arithmetic on lists and optionals that gradients of control flow need."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from engine.dtypes import STRING, Array, DType
from engine.errors import InvalidInput, Unimplemented
from engine.ir import dims
from engine.ir.dims import Shape
from engine.ir.graph import Node
from engine.ops.arguments import of_shape, scalar, zeros
from engine.ops.core.plumbing import ensure_shape
from engine.ops.lists.values import Partial, TensorList, merged
from engine.ops.registry import op
from engine.ops.rules.shapes import scalar_shape


@dataclass(frozen=True, eq=False)
class _Optional:
    components: Sequence[Any] | None
    dtypes: tuple[DType, ...] = ()


def _optional(variant: Array) -> _Optional:
    found = scalar(variant, "The optional")
    if not isinstance(found, _Optional):
        raise InvalidInput("The variant does not hold an optional.")
    return found


@op("OptionalNone")
def optional_none() -> Array:
    return np.array(_Optional(None), object)


@op("OptionalFromValue")
def optional_from_value(components: list[Any], *, Toutput_types: tuple[DType, ...]) -> Array:
    return np.array(_Optional(components, Toutput_types), object)


@op("OptionalHasValue", shape=scalar_shape)
def optional_has_value(variant: Array) -> bool:
    return _optional(variant).components is not None


def _optional_shape(node: Node) -> list[Shape | None]:
    return list(map(dims.from_declared, node.attrs["output_shapes"]))


@op("OptionalGetValue", shape=_optional_shape)
def optional_get_value(
    variant: Array, *, output_types: tuple[DType, ...], output_shapes: tuple[Partial, ...]
) -> Sequence[Any]:
    optional = _optional(variant)
    if optional.components is None or optional.dtypes != output_types:
        raise InvalidInput("The optional has no value, or one of other dtypes.")
    for component, declared in zip(optional.components, output_shapes, strict=True):
        ensure_shape(np.asarray(component), shape=declared)
    return optional.components


def _parts(variant: Array) -> tuple[Any, Sequence[Any]]:
    held = scalar(variant, "The variant")
    if not isinstance(held, TensorList | _Optional):
        raise Unimplemented("Only lists and optionals can be added or made zero.")
    return held, held.items() if isinstance(held, TensorList) else held.components or ()


def _with_parts(held: Any, parts: list[Any]) -> Array:
    if isinstance(held, TensorList):
        return np.array(held.holding(parts), object)
    return np.array(replace(held, components=parts or held.components), object)


def _is_variant(part: Array) -> bool:
    return part.dtype == STRING and bool(part.size) and not isinstance(part.flat[0], bytes)


@op("VariantZerosLike", schema="")
def zeros_like(variant: Array) -> Array:
    def zeroed(part: Array) -> Array:
        return zeros_like(part) if _is_variant(part) else zeros(part.shape, part.dtype)

    held, parts = _parts(variant)
    return _with_parts(held, [None if part is None else zeroed(part) for part in parts])


@op("VariantAddN", schema="")
def add_n(*variants: Array) -> Array:
    return reduce(_add_variants, variants)


def _add_variants(left: Array, right: Array) -> Array:
    (held, firsts), (other, seconds) = _parts(left), _parts(right)
    if type(held) is not type(other) or len(firsts) != len(seconds):
        raise InvalidInput(f"Variants of {len(firsts)} and {len(seconds)} items cannot be added.")
    if isinstance(held, TensorList):
        held = TensorList(held.dtype, merged(held.element_shape, other.element_shape))
    return _with_parts(held, list(map(_add_parts, firsts, seconds)))


def _add_parts(left: Array | None, right: Array | None) -> Array | None:
    """An item that was never set counts as zeros."""
    if left is None or right is None:
        return right if left is None else left
    if _is_variant(left):
        return _add_variants(left, right)
    return np.asarray(left + of_shape(right, left.shape, "An item"))
