"""Predict's JSON, in row form ("instances") and columnar form ("inputs")."""

from typing import Any

from app.codecs.json_blocks import Block
from app.codecs.json_reading import shown
from app.codecs.json_tensors import is_b64, to_tensor
from app.codecs.json_writing import rows_json, tensor_json, to_json
from engine import InvalidInput, Signature
from engine.runtime.signature import Tensors


def decode(document: dict[str, Any], signature: Signature) -> Tensors:
    if ("instances" in document) == ("inputs" in document):
        raise InvalidInput('The body must have exactly one of "instances" and "inputs".')
    if not signature.inputs:
        raise InvalidInput(f"Signature {signature.name!r} has no inputs; call it over gRPC.")
    if "instances" in document:
        columns = _columns_of_rows(document["instances"], signature)
    elif _is_named(columns := document["inputs"]):
        names = signature.inputs.keys()
        if names != columns.keys() and not columns.keys() >= names - signature.defaults.keys():
            signature.check(columns)  # says which are missing, and which may be misspelt
    else:
        columns = {_only_input(signature): columns}
    return {
        alias: to_tensor(alias, columns[alias], spec.dtype)
        for alias, spec in signature.inputs.items()
        if alias in columns
    }


def _columns_of_rows(rows: Any, signature: Signature) -> dict[str, Any]:
    if type(rows) is Block:
        return {_only_input(signature): rows}
    if type(rows) is not list or not rows:
        came = "empty" if rows == [] else shown(rows)
        raise InvalidInput(f'"instances" must be a list of one or more rows, but it is {came}.')
    if not _is_named(rows[0]):
        return {_only_input(signature): rows}
    keys = rows[0].keys()
    if not keys <= signature.inputs.keys():
        signature.check(rows[0])  # says which are unknown
    for number, row in enumerate(rows):
        if type(row) is not dict or row.keys() != keys:
            came = f"has {list(row)}" if type(row) is dict else f"is {shown(row)}"
            raise InvalidInput(f"Instance 0 has the inputs {list(keys)}, but {number} {came}.")
    return {alias: [row[alias] for row in rows] for alias in keys}


def _is_named(value: Any) -> bool:
    return type(value) is dict and not is_b64(value)


def _only_input(signature: Signature) -> str:
    if len(signature.inputs) > 1:
        raise InvalidInput(
            f"Signature {signature.name!r} has the inputs {list(signature.inputs)}, so values "
            "must be in an object with those keys."
        )
    return next(iter(signature.inputs))


def encode_columns(outputs: Tensors) -> bytes:
    named = {alias: tensor_json(a, alias.endswith("_bytes")) for alias, a in outputs.items()}
    return to_json({"outputs": named.popitem()[1] if len(named) == 1 else named})


def encode_rows(outputs: Tensors) -> bytes:
    counts = {array.shape[:1] for array in outputs.values()}
    if len(counts) > 1 or () in counts:
        shapes = {alias: list(array.shape) for alias, array in outputs.items()}
        raise InvalidInput(
            f'The outputs, of shapes {shapes}, cannot be cut into rows. Send "inputs" instead.'
        )
    if len(outputs) == 1:
        ((alias, array),) = outputs.items()
        return to_json({"predictions": tensor_json(array, alias.endswith("_bytes"))})
    columns = [rows_json(array, alias.endswith("_bytes")) for alias, array in outputs.items()]
    rows = [dict(zip(outputs, row, strict=True)) for row in zip(*columns, strict=True)]
    return to_json({"predictions": rows})
