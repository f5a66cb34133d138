"""The bodies of Triton's extensions to the Open Inference Protocol."""

from pydantic import BaseModel, Field

from app import about
from app.api.common import example
from app.protocols.open_inference.catalogue import PLATFORM


class ConfigOutput(BaseModel):
    name: str
    data_type: str
    dims: list[int] = Field(description="Without the batch axis, unless max_batch_size is 0.")


class ConfigInput(ConfigOutput):
    format: str
    optional: bool = Field(description="The signature has a default for it.")


class ModelConfig(BaseModel):
    model_config = example(
        name="digits",
        platform=PLATFORM,
        backend=about.NAME,
        max_batch_size=1024,
        input=[
            {
                "name": "pixels",
                "data_type": "TYPE_FP32",
                "dims": [64],
                "format": "FORMAT_NONE",
                "optional": False,
            }
        ],
        output=[{"name": "digit", "data_type": "TYPE_INT64", "dims": []}],
        dynamic_batching={},
    )
    name: str
    platform: str
    backend: str
    max_batch_size: int
    input: list[ConfigInput]
    output: list[ConfigOutput]
    dynamic_batching: dict[str, int] = Field({}, description="Left out if max_batch_size is 0.")


class Duration(BaseModel):
    count: int
    ns: int = Field(description="Their total time.")


class InferenceStatistics(BaseModel):
    success: Duration
    fail: Duration
    queue: Duration
    compute_input: Duration
    compute_infer: Duration
    compute_output: Duration
    cache_hit: Duration
    cache_miss: Duration


class BatchStatistics(BaseModel):
    batch_size: int
    compute_input: Duration
    compute_infer: Duration
    compute_output: Duration


class VersionStatistics(BaseModel):
    name: str
    version: str
    last_inference: int = Field(description="Milliseconds since 1970; 0 if there was none.")
    inference_count: int = Field(description="Rows.")
    execution_count: int = Field(description="Batches.")
    inference_stats: InferenceStatistics
    batch_stats: list[BatchStatistics]


class Statistics(BaseModel):
    model_config = example(
        model_stats=[
            {
                "name": "digits",
                "version": "2",
                "last_inference": 0,
                "inference_count": 0,
                "execution_count": 0,
                "inference_stats": {
                    name: {"count": 0, "ns": 0} for name in InferenceStatistics.model_fields
                },
                "batch_stats": [],
            }
        ]
    )
    model_stats: list[VersionStatistics]


class Empty(BaseModel):
    model_config = example()
