"""Calls savedserve and TensorFlow Serving over gRPC, without TensorFlow.

outputs = Client("localhost:8500").predict("digits", {"pixels": images})
"""

from savedserve_client.clients import AsyncClient, Client
from savedserve_client.connection import TLS
from savedserve_client.errors import (
    DeadlineExceeded,
    FailedPrecondition,
    InvalidInput,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
    ServingError,
    Unauthenticated,
    Unavailable,
    Unimplemented,
)
from savedserve_client.examples import serialize_example
from savedserve_client.results import (
    Classification,
    ModelMetadata,
    Outputs,
    Regression,
    Signature,
    TensorSpec,
    VersionStatus,
)

__all__ = [
    "TLS",
    "AsyncClient",
    "Classification",
    "Client",
    "DeadlineExceeded",
    "FailedPrecondition",
    "InvalidInput",
    "ModelMetadata",
    "NotFound",
    "Outputs",
    "PermissionDenied",
    "Regression",
    "ResourceExhausted",
    "ServingError",
    "Signature",
    "TensorSpec",
    "Unauthenticated",
    "Unavailable",
    "Unimplemented",
    "VersionStatus",
    "serialize_example",
]
