"""Predict's JSON, in row form ("instances") and columnar form ("inputs")."""

from collections.abc import Sequence
from typing import Any

from app.context import RequestContext, Target
from app.endpoints import Inference, Run
from app.protocols.codecs.json_reading import NumberList, member, parse_json, shown
from app.protocols.codecs.json_tensors import MAX_RANK, is_b64, to_tensor
from app.protocols.codecs.json_writing import rows_json, tensor_json, to_json
from app.protocols.http import JSON, Reply
from app.protocols.tfserving.examples import PREDICT, check_method_name
from engine import InvalidInput, Model, Signature
from engine.runtime.signature import Tensors


class PredictJson(Inference):
    def __init__(self, context: RequestContext, route: Target | None, body: bytes) -> None:
        assert route
        self._settings, self.target, self.undecoded_bytes = context.settings, route, len(body)
        self._document = parse_json(body, context.json_bytes, with_tensors=True)
        self._by_rows = "instances" in self._document

    def signatures(self, model: Model) -> Sequence[Signature]:
        return [model.signature(member(self._document, "signature_name", str, ""))]

    def decode(self, signature: Signature) -> tuple[Tensors, Sequence[str]]:
        document, self._document = self._document, {}
        check_method_name(self._settings, signature, PREDICT)
        return decode(document, signature, self._settings.max_json_depth), ()

    def encode(self, runs: Sequence[Run]) -> Reply:
        return 200, JSON, (_rows if self._by_rows else _columns)(runs[0].outputs)


def decode(document: dict[str, Any], signature: Signature, max_depth: int = MAX_RANK) -> Tensors:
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
        alias: to_tensor(alias, columns[alias], spec.dtype, max_depth)
        for alias, spec in signature.inputs.items()
        if alias in columns
    }


def _columns_of_rows(rows: Any, signature: Signature) -> dict[str, Any]:
    if type(rows) is NumberList:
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


def _columns(outputs: Tensors) -> bytes:
    named = {alias: tensor_json(a, alias.endswith("_bytes")) for alias, a in outputs.items()}
    return to_json({"outputs": named.popitem()[1] if len(named) == 1 else named})


def _rows(outputs: Tensors) -> bytes:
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
