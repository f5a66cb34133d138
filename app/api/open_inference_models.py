"""The bodies of the Open Inference Protocol."""

from typing import Any

from pydantic import BaseModel, Field, NonNegativeInt

from app.api.common import example
from app.protocols.open_inference.catalogue import PLATFORM, server_metadata


class ServerMetadata(BaseModel):
    model_config = example(**server_metadata())
    name: str
    version: str
    extensions: list[str]


class ModelReady(BaseModel):
    model_config = example(name="digits", ready=True)
    name: str
    ready: bool


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class ModelMetadata(BaseModel):
    model_config = example(
        name="digits",
        versions=["2"],
        platform=PLATFORM,
        inputs=[{"name": "pixels", "datatype": "FP32", "shape": [-1, 64]}],
        outputs=[{"name": "digit", "datatype": "INT64", "shape": [-1]}],
    )
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class IndexRequest(BaseModel):
    model_config = example(ready=True)
    ready: bool = Field(False, description="List only the versions that are ready.")


class IndexEntry(BaseModel):
    model_config = example(name="digits", version="2", state="READY", reason="")
    name: str
    version: str = Field("", description="Left out if none was found.")
    state: str
    reason: str


class TensorParameters(BaseModel):
    binary_data_size: int = Field(0, description="In place of `data`.")


class Tensor(BaseModel):
    name: str
    datatype: str
    shape: list[NonNegativeInt]
    data: list[Any] = Field([], description="Row-major, flat or nested.")
    parameters: TensorParameters | None = None


class WantedOutput(BaseModel):
    name: str


class InferParameters(BaseModel):
    signature_name: str = "serving_default"
    binary_data_output: bool = False
    timeout: int = Field(0, description="Microseconds.")


class InferRequest(BaseModel):
    """With the header Inference-Header-Content-Length, that many bytes of this JSON are followed by
    the bytes of each tensor that has a binary_data_size.
    """

    model_config = example(
        inputs=[{"name": "pixels", "datatype": "FP32", "shape": [1, 64], "data": [0] * 64}],
        outputs=[{"name": "digit"}],
    )
    id: str = ""
    parameters: InferParameters | None = None
    inputs: list[Tensor]
    outputs: list[WantedOutput] = []


class InferResponse(BaseModel):
    model_config = example(
        model_name="digits",
        model_version="2",
        id="",
        outputs=[{"name": "digit", "datatype": "INT64", "shape": [1], "data": [4]}],
    )
    model_name: str
    model_version: str
    id: str
    outputs: list[Tensor]
