"""The bodies of TensorFlow Serving's REST API."""

from typing import Any

from pydantic import BaseModel, Field

from app.api.common import example

_TENSOR = 'A number, boolean, string or {"b64": ...}, or nested lists of them.'


class PredictRequest(BaseModel):
    """It has either `instances` or `inputs`."""

    model_config = example(instances=[[0] * 64])
    signature_name: str = "serving_default"
    instances: list[Any] = Field(
        [], description="Rows: each an object keyed by input, or the only input's value."
    )
    inputs: Any = Field(None, description=f"Tensors keyed by input, or the only one. {_TENSOR}")


class PredictResponse(BaseModel):
    """`predictions` answers `instances`, and `outputs` answers `inputs`.

    Several outputs are keyed by name. NaN and Infinity are bare words.
    """

    model_config = example(
        predictions=[{"digit": 4, "probabilities": [0.05] * 4 + [0.55] + [0.05] * 5}]
    )
    predictions: list[Any] = []
    outputs: Any = Field(None, description=_TENSOR)


class ExamplesRequest(BaseModel):
    model_config = example(examples=[{"price": 2.5, "labels": ["net", "gross"]}])
    signature_name: str = "serving_default"
    context: dict[str, Any] = Field({}, description="Features that every example inherits.")
    examples: list[dict[str, Any]] = Field(min_length=1)


class ClassifyResponse(BaseModel):
    model_config = example(results=[[["net", 2.5], ["gross", 3.0]]])
    results: list[list[tuple[str, float]]]


class RegressResponse(BaseModel):
    model_config = example(results=[2.5])
    results: list[float]


class Fault(BaseModel):
    error_code: str
    error_message: str


class VersionStatus(BaseModel):
    version: str
    state: str
    status: Fault


class ModelStatus(BaseModel):
    model_config = example(
        model_version_status=[
            {
                "version": "2",
                "state": "AVAILABLE",
                "status": {"error_code": "OK", "error_message": ""},
            }
        ]
    )
    model_version_status: list[VersionStatus]


class ListedModel(BaseModel):
    name: str
    versions: list[str] = Field(description="Those that can be called, highest first.")
    labels: dict[str, str] = Field(description="The version that each label points at.")


class ModelList(BaseModel):
    model_config = example(
        models=[{"name": "digits", "versions": ["2"], "labels": {"stable": "2"}}]
    )
    models: list[ListedModel]


class ModelSpec(BaseModel):
    name: str
    signature_name: str = ""
    version: str


class SignatureDefMap(BaseModel):
    signature_def: dict[str, dict[str, Any]] = Field(description="SignatureDefs, by name.")


class Signatures(BaseModel):
    signature_def: SignatureDefMap


_PIXELS = {"name": "pixels:0", "dtype": "DT_FLOAT"}


class Metadata(BaseModel):
    model_config = example(
        model_spec={"name": "digits", "signature_name": "", "version": "2"},
        metadata={
            "signature_def": {"signature_def": {"serving_default": {"inputs": {"pixels": _PIXELS}}}}
        },
    )
    model_spec: ModelSpec
    metadata: Signatures
