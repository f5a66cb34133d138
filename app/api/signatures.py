"""A loaded version's signatures, in the words of the status page and of the OpenAPI document."""

from collections.abc import Mapping
from typing import Any

from engine import Model, Signature, TensorSpec, dtypes
from engine.compile.breakdown import ops_by_backend
from engine.compile.composite_parts import Part, parts_of
from engine.runtime.model import DEFAULT_SIGNATURE

_ROLES = {
    "indices": "the coordinates of each value",
    "values": "the values",
    "dense_shape": "the size of each dimension",
    "row_splits": "where each row starts, then where the last ends",
}


def described(model: Model) -> list[dict[str, Any]]:
    """The default signature comes first."""
    served = [
        {
            "name": name,
            "inputs": _tensors(signature.inputs),
            "outputs": _tensors(signature.outputs),
            "stateful": signature.stateful,
            "unbatchable_reason": signature.unbatchable_reason,
            "backends": _backends(signature),
        }
        for name, signature in model.signatures.items()
    ]
    disabled = [
        {"name": name, "missing_ops": list(why.ops)} for name, why in model.disabled.items()
    ]
    return sorted(served + disabled, key=lambda s: (s["name"] != DEFAULT_SIGNATURE, s["name"]))


def part_notes(specs: Mapping[str, TensorSpec]) -> dict[str, str]:
    """For those that belong to a sparse or ragged tensor."""
    return {alias: _note(part) for alias, part in parts_of(specs).items()}


def _backends(signature: Signature) -> dict[str, int]:
    """How many ops each runs."""
    ops = ops_by_backend(signature.plan) if signature.plan else {}
    return {backend: counts.total() for backend, counts in ops.items()}


def _note(part: Part) -> str:
    start = "Part" if part.is_declared else "By its name and shape, part"
    return f"{start} of a {part.kind} tensor: {_ROLES[part.role]}."


def _tensors(specs: Mapping[str, TensorSpec]) -> list[dict[str, str]]:
    notes = part_notes(specs)
    return [
        {
            "name": alias,
            "dtype": dtypes.name(spec.dtype),
            "shape": spec.shape_text(),
            "note": notes.get(alias, ""),
        }
        for alias, spec in specs.items()
    ]
