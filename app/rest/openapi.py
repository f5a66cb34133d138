"""Describes the routes that the front answers itself, which FastAPI cannot see."""

import re
from typing import Any

Json = dict[str, Any]

_TEXT, _OBJECT = {"type": "string"}, {"type": "object"}
_SIGNATURE = {"type": "string", "default": "serving_default"}
# The examples are calls of the example model.
_PIXELS = [0] * 64
_PATH_EXAMPLES = {"name": "digits", "version": "2", "label": "stable"}
_TENSOR = {"description": 'A number, boolean, string or {"b64": ...}, or nested lists of them.'}
_V2_TENSOR = {
    "type": "object",
    "required": ["name", "datatype", "shape"],
    "properties": {
        "name": _TEXT,
        "datatype": _TEXT,
        "shape": {"type": "array", "items": {"type": "integer", "minimum": 0}},
        "data": {"type": "array", "description": "Row-major, flat or nested."},
        "parameters": {"type": "object", "properties": {"binary_data_size": {"type": "integer"}}},
    },
}
SCHEMAS: Json = {
    "Error": {"type": "object", "required": ["error"], "properties": {"error": _TEXT}},
    "PredictRequest": {
        "type": "object",
        "oneOf": [{"required": ["instances"]}, {"required": ["inputs"]}],
        "properties": {
            "signature_name": _SIGNATURE,
            "instances": {
                "type": "array",
                "minItems": 1,
                "description": "Rows: each an object keyed by input, or the only input's value.",
            },
            "inputs": {"description": "An object of tensors keyed by input, or the only tensor."},
        },
    },
    "PredictResponse": {
        "type": "object",
        "description": "`predictions` answers `instances`, and `outputs` answers `inputs`. "
        "Several outputs are keyed by name. NaN and Infinity are bare words.",
        "properties": {"predictions": {"type": "array"}, "outputs": _TENSOR},
    },
    "ExamplesRequest": {
        "type": "object",
        "required": ["examples"],
        "properties": {
            "signature_name": _SIGNATURE,
            "context": _OBJECT,
            "examples": {"type": "array", "minItems": 1, "items": _OBJECT},
        },
    },
    "InferRequest": {
        "type": "object",
        "required": ["inputs"],
        "description": "With the header Inference-Header-Content-Length, that many bytes of this "
        "JSON are followed by the bytes of each tensor that has a binary_data_size.",
        "properties": {
            "id": _TEXT,
            "parameters": {
                "type": "object",
                "properties": {
                    "signature_name": _SIGNATURE,
                    "binary_data_output": {"type": "boolean"},
                    "timeout": {"type": "integer", "description": "Microseconds."},
                },
            },
            "inputs": {"type": "array", "items": _V2_TENSOR},
            "outputs": {"type": "array", "items": {"type": "object", "required": ["name"]}},
        },
    },
    "InferResponse": {
        "type": "object",
        "required": ["model_name", "model_version", "id", "outputs"],
        "properties": {
            "model_name": _TEXT,
            "model_version": _TEXT,
            "id": _TEXT,
            "outputs": {"type": "array", "items": _V2_TENSOR},
        },
    },
}


def _content(example: Any, schema: str = "") -> Json:
    described = {"schema": {"$ref": f"#/components/schemas/{schema}"}} if schema else {}
    return {"content": {"application/json": {**described, "example": example}}}


def json_reply(example: Any, schema: str = "") -> dict[int | str, Json]:
    return {"200": {"description": "Success", **_content(example, schema)}}


ERRORS: dict[int | str, Json] = {
    "default": {
        "description": "400 bad request, 401 no valid key, 404 no such model or version, 408 sent "
        "too slowly, 413 body too large, 429 out of memory, 431 headers too large, 500 server "
        "fault, 501 not supported, 503 overloaded (with Retry-After), 504 timed out.",
        **_content({"error": "There is no model 'dijits'."}, "Error"),
    }
}
KEY_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
}
INDEX_REQUEST = {"requestBody": _content({"ready": True})}


def _operation(summary: str, reply: dict[int | str, Json], request: Json | None = None) -> Json:
    body = {"requestBody": {"required": True, **request}} if request else {}
    return {"summary": summary, **body, "responses": reply | ERRORS}


_EXAMPLES = _content({"examples": [{"price": 2.5, "labels": ["net", "gross"]}]}, "ExamplesRequest")
_STATUS = {
    "version": "2",
    "state": "AVAILABLE",
    "status": {"error_code": "OK", "error_message": ""},
}
_ROWS = {"dim": [{"size": "-1", "name": ""}], "unknown_rank": False}
_IMAGES = _ROWS | {"dim": [{"size": "-1", "name": ""}, {"size": "64", "name": ""}]}
_DEFINITION = {
    "inputs": {"pixels": {"name": "pixels:0", "dtype": "DT_FLOAT", "tensor_shape": _IMAGES}},
    "outputs": {"digit": {"name": "digit:0", "dtype": "DT_INT64", "tensor_shape": _ROWS}},
    "method_name": "tensorflow/serving/predict",
    "defaults": {},
}
_METADATA = {
    "model_spec": {"name": "digits", "signature_name": "", "version": "2"},
    "metadata": {"signature_def": {"signature_def": {"serving_default": _DEFINITION}}},
}
_PREDICTION = {"digit": 4, "probabilities": [0.05] * 4 + [0.55] + [0.05] * 5}
_V1 = {
    ("get", ""): _operation("Status", json_reply({"model_version_status": [_STATUS]})),
    ("get", "/metadata"): _operation("Signatures", json_reply(_METADATA)),
    ("post", ":predict"): _operation(
        "Predict",
        json_reply({"predictions": [_PREDICTION]}, "PredictResponse"),
        _content({"instances": [_PIXELS]}, "PredictRequest"),
    ),
    ("post", ":classify"): _operation(
        "Classify", json_reply({"results": [[["net", 2.5], ["gross", 3.0]]]}), _EXAMPLES
    ),
    ("post", ":regress"): _operation("Regress", json_reply({"results": [2.5]}), _EXAMPLES),
}
_X = {"name": "pixels", "datatype": "FP32", "shape": [1, 64], "data": _PIXELS}
_Y = {"name": "digit", "datatype": "INT64", "shape": [1], "data": [4]}
_INFER = _operation(
    "Infer",
    json_reply(
        {"model_name": "digits", "model_version": "2", "id": "", "outputs": [_Y]}, "InferResponse"
    ),
    _content({"inputs": [_X], "outputs": [{"name": "digit"}]}, "InferRequest"),
)
for _message in (_INFER["requestBody"], _INFER["responses"]["200"]):
    _message["content"]["application/octet-stream"] = {}  # JSON, then binary tensors
_LIVE = {"summary": "Liveness", "security": [], "responses": json_reply({"live": True})}
_READY = {
    "summary": "Readiness",
    "security": [],
    "responses": json_reply({"ready": True})
    | {"503": {"description": "Shutting down", **_content({"ready": False})}},
}


def front_paths() -> Json:
    alive = _LIVE | {
        "summary": "Liveness, for KServe",
        "responses": json_reply({"status": "alive"}),
    }
    routes = [
        *(
            ("TensorFlow Serving", method, f"/v1/models/{{name}}{choice}{ending}", operation)
            for choice in ("", "/versions/{version}", "/labels/{label}")
            for (method, ending), operation in _V1.items()
        ),
        ("Open Inference", "post", "/v2/models/{name}/infer", _INFER),
        ("Open Inference", "post", "/v2/models/{name}/versions/{version}/infer", _INFER),
        ("Open Inference", "get", "/v2/health/live", _LIVE),
        ("Open Inference", "get", "/v2/health/ready", _READY),
        ("Operations", "get", "/health/live", _LIVE),
        ("Operations", "get", "/health/ready", _READY),
        ("Operations", "get", "/", alive),
    ]
    return {
        path: {method: {"tags": [tag], "parameters": _parameters(path), **operation}}
        for tag, method, path, operation in routes
    }


def _parameters(path: str) -> list[Json]:
    names = re.findall(r"{(\w+)}", path)
    common = {"in": "path", "required": True, "schema": _TEXT}
    return [{"name": name, **common, "example": _PATH_EXAMPLES[name]} for name in names]
