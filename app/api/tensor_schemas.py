"""JSON Schemas of a signature's tensors, as the REST protocols spell them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from app.api.signatures import part_notes
from app.protocols.open_inference.tensors import datatype
from engine import TensorSpec, dtypes
from engine.dtypes import STRING, DType

Schema = dict[str, Any]


def record(properties: Mapping[str, Schema], *required: str, **more: Any) -> Schema:
    return {"type": "object", "properties": dict(properties), "required": list(required), **more}


def array(items: Schema, size: int | None = None) -> Schema:
    return {"type": "array", "items": items} | (
        {} if size is None else {"minItems": size, "maxItems": size}
    )


def any_of(schemas: list[Schema]) -> Schema:
    return schemas[0] if len(schemas) == 1 else {"anyOf": schemas}


def nested_lists(specs: Mapping[str, TensorSpec], *, one_row: bool = False) -> dict[str, Schema]:
    """TensorFlow Serving's form. `one_row` leaves out the first dimension."""
    notes, schemas = part_notes(specs), {}
    for alias, spec in specs.items():
        schema = _element(spec.dtype)
        if spec.shape is None:
            schema = any_of([schema, array({})])
        for size in reversed((spec.shape or ())[one_row:]):
            schema = array(schema, size)
        schemas[alias] = schema | _description(spec, notes.get(alias), one_row)
    return schemas


def named_tensors(specs: Mapping[str, TensorSpec]) -> Schema:
    """Open Inference's form. Raises Unimplemented for a dtype that it lacks."""
    notes, schemas = part_notes(specs), []
    for alias, spec in specs.items():
        shape = array({"type": "integer", "minimum": 0}, None)
        if spec.shape is not None:
            shape = array(shape["items"], len(spec.shape))
        if spec.shape:
            shape["prefixItems"] = [
                shape["items"] if n is None else {"const": n} for n in spec.shape
            ]
        members = {
            "name": {"const": alias},
            "datatype": {"const": datatype(spec.dtype)},
            "shape": shape,
            "data": array(any_of([_element(spec.dtype), array({})])),
        }
        described = _description(spec, notes.get(alias))
        schemas.append(record(members, "name", "datatype", "shape", title=alias, **described))
    return array(any_of(schemas)) if schemas else array({}, 0)


def _description(spec: TensorSpec, note: str | None, one_row: bool = False) -> Schema:
    text = f"{'A row of ' if one_row else ''}{dtypes.name(spec.dtype)}, {spec.shape_text()}."
    return {"description": f"{text} {note}" if note else text}


def _element(dtype: DType) -> Schema:
    if dtype == STRING:
        encoded = record({"b64": {"type": "string", "contentEncoding": "base64"}}, "b64")
        return any_of([{"type": "string"}, encoded])
    if dtype.kind in "iu":
        bounds = np.iinfo(dtype)
        return {"type": "integer", "minimum": bounds.min, "maximum": bounds.max}
    if dtype.kind == "c":
        return array({"type": "number"}, 2)
    return {"type": "boolean" if dtype.kind == "b" else "number"}
