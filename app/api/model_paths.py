"""The part of the OpenAPI document that describes each loaded model's own calls."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote

from app.api.overview import listed_models, shares_of
from app.api.tensor_schemas import Schema, any_of, array, named_tensors, nested_lists, record
from app.protocols.open_inference.catalogue import signature_name
from app.protocols.tfserving.examples import TASKS, Task
from app.service import Service
from engine import EngineError, InvalidInput, Model, Signature
from engine.compile.composite_parts import parts_of
from engine.runtime.model import DEFAULT_SIGNATURE

ERROR_RESPONSE = "Error"
_Call = tuple[Schema, Schema]  # the request and its answer


def model_paths(service: Service) -> dict[str, Any]:
    """Without a version, those that share the traffic are described. It wakes none."""
    paths: dict[str, Any] = {}
    for managed in listed_models(service):
        available, shares = managed.routes.available, shares_of(managed.routes)
        calls = {v: _calls(each.model) for v, each in available.items() if not each.is_dormant}
        targets = {"": [each for version, each in calls.items() if shares.get(version)]}
        if len(available) > 1:
            targets |= {f"/versions/{version}": [each] for version, each in calls.items()}
        for ending, versions in targets.items():
            target = quote(managed.name, safe="") + ending
            for verb in _FORMS:
                if found := [call for each in versions for call in each[verb]]:
                    path = f"/v1/models/{target}:{verb}"
                    if verb == "infer":
                        path = f"/v2/models/{target}/infer"
                    paths[path] = {"post": _operation(managed.name, f"{verb} {target}", found)}
    return paths


def _calls(model: Model) -> dict[str, list[_Call]]:
    def suited(form: Callable[[Model, Signature], _Call]) -> Iterator[_Call]:
        for signature in model.signatures.values():
            with suppress(EngineError):
                request, answer = form(model, signature)
                yield request | {"title": signature.name}, answer | {"title": signature.name}

    return {verb: list(suited(form)) for verb, form in _FORMS.items()}


def _operation(name: str, identity: str, calls: list[_Call]) -> dict[str, Any]:
    def content(schemas: tuple[Schema, ...]) -> dict[str, Any]:
        distinct = list({repr(schema): schema for schema in schemas}.values())
        return {"content": {"application/json": {"schema": any_of(distinct)}}}

    requests, answers = zip(*calls, strict=True)
    return {
        "tags": [f"Model {name}"],
        "summary": identity.partition(" ")[0].capitalize(),
        "operationId": identity,
        "x-model": name,
        "requestBody": {"required": True, **content(requests)},
        "responses": {
            "200": {"description": "The outputs of the signature.", **content(answers)},
            "default": {"$ref": f"#/components/responses/{ERROR_RESPONSE}"},
        },
    }


def _choosing(signature: Signature, is_default: bool, members: Schema, *required: str) -> Schema:
    if is_default:
        return record({"signature_name": {"enum": [signature.name, ""]}} | members, *required)
    chosen = {"signature_name": {"const": signature.name}}
    return record(chosen | members, "signature_name", *required)


def _predict(_: Model, signature: Signature) -> _Call:
    inputs, outputs = signature.inputs, signature.outputs
    if not inputs:
        raise InvalidInput("Predict cannot call it.")

    def taken(one_row: bool) -> Schema:
        tensors = nested_lists(inputs, one_row=one_row)
        keyed = record(tensors, *(alias for alias in inputs if alias not in signature.defaults))
        return any_of([keyed, *tensors.values()]) if len(tensors) == 1 else keyed

    def given(one_row: bool) -> Schema:
        tensors = nested_lists(outputs, one_row=one_row)
        return tensors.popitem()[1] if len(tensors) == 1 else record(tensors, *outputs)

    requests, answers = {"inputs": taken(False)}, {"outputs": given(False)}
    parts = [*parts_of(inputs).values(), *parts_of(outputs).values()]
    has_scalar = any(spec.shape == () for spec in (*inputs.values(), *outputs.values()))
    if not (has_scalar or any(part.is_declared for part in parts)):
        requests["instances"] = array(taken(True)) | {"minItems": 1}
        answers["predictions"] = array(given(True))
    request = _choosing(signature, signature.name == DEFAULT_SIGNATURE, requests)
    return request | _exactly_one(requests), record(answers) | _exactly_one(answers)


def _exactly_one(members: Schema) -> Schema:
    return {"oneOf": [{"required": [name]} for name in members]}


def _examples(task: Task, _: Model, signature: Signature) -> _Call:
    task.fetches(signature)
    if signature.inputs["inputs"].dtype.kind != "O":
        raise InvalidInput("It takes no tf.Examples.")
    features = {"type": "object", "description": "The features of a tf.Example, by name."}
    members = {"examples": array(features) | {"minItems": 1}, "context": features}
    request = _choosing(signature, signature.name == DEFAULT_SIGNATURE, members, "examples")
    return request, {"$ref": f"#/components/schemas/{task.api.capitalize()}Response"}


def _infer(model: Model, signature: Signature) -> _Call:
    is_default = signature.name == (signature_name(model, "") or DEFAULT_SIGNATURE)
    wanted = array(record({"name": {"enum": list(signature.outputs)}}, "name"))
    members = {
        "id": {"type": "string"},
        "parameters": _choosing(signature, is_default, {}),
        "inputs": named_tensors(signature.inputs),
        "outputs": wanted,
    }
    text = {"type": "string"}
    answer = {
        "model_name": text,
        "model_version": text,
        "outputs": named_tensors(signature.outputs),
    }
    request = record(members, "inputs", *([] if is_default else ["parameters"]))
    return request, record(answer, "model_name", "outputs")


_FORMS: dict[str, Callable[[Model, Signature], _Call]] = {
    "predict": _predict,
    **{api: partial(_examples, task) for api, task in TASKS.items()},
    "infer": _infer,
}
