"""Builds requests, and reads responses."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from savedserve_client import dtypes
from savedserve_client.casts import REFUSALS, own_dtype
from savedserve_client.errors import InvalidInput
from savedserve_client.examples import Example
from savedserve_client.protos import Message, enum_name, serving
from savedserve_client.results import (
    Classification,
    ModelMetadata,
    Outputs,
    Regression,
    Signature,
    TensorSpec,
    VersionStatus,
)
from savedserve_client.tensors import fill_tensor, to_array

Inputs: TypeAlias = Mapping[str, Any] | ArrayLike | Sequence[Example]
DEFAULT_SIGNATURE = "serving_default"
_SPARSE_SPEC, _RAGGED_SPEC = 1, 3


def fill_inputs(request: Message, inputs: Inputs, metadata: ModelMetadata | None) -> None:
    """Of a PredictRequest. Without metadata, each input keeps its own dtype."""
    specs = None
    if metadata:
        name = request.model_spec.signature_name or DEFAULT_SIGNATURE
        if name not in metadata.signatures:
            raise InvalidInput(
                f"Version {metadata.version} of {request.model_spec.name!r} has no signature "
                f"{name!r}, only {list(metadata.signatures)}."
            )
        specs = metadata.signatures[name].inputs
        inputs = _by_name(inputs, name, specs)
    if not isinstance(inputs, Mapping):
        raise InvalidInput("The server does not describe its models, so pass a dict of inputs.")
    for alias, value in inputs.items():
        wanted = "a" if specs is None else f"a {specs[alias].dtype}"
        try:
            dtype = own_dtype(value) if specs is None else dtypes.named(specs[alias].dtype)
            fill_tensor(request.inputs[alias], value, dtype)
        except InvalidInput:
            raise
        except REFUSALS as error:
            reason = str(error).rstrip(".")
            message = f"Input {alias!r} cannot be made {wanted} tensor: {reason}."
            raise InvalidInput(message) from error


def _by_name(inputs: Inputs, name: str, specs: Mapping[str, TensorSpec]) -> Mapping[str, Any]:
    needed = [alias for alias, spec in specs.items() if not spec.has_default]
    if not isinstance(inputs, Mapping):
        if len(candidates := needed or list(specs)) == 1:
            return {candidates[0]: inputs}
        raise InvalidInput(
            f"Signature {name!r} takes inputs {list(specs)}, so pass a dict of them."
        )
    missing = [alias for alias in needed if alias not in inputs]
    unknown = [alias for alias in inputs if alias not in specs]
    if missing or unknown:
        faults = [f"{kind} {n}" for kind, n in (("missing", missing), ("unknown", unknown)) if n]
        raise InvalidInput(f"Signature {name!r} takes inputs {list(specs)}: {', '.join(faults)}.")
    return inputs


def read_outputs(response: Message) -> Outputs:
    outputs = Outputs({name: to_array(response.outputs[name]) for name in sorted(response.outputs)})
    outputs.version = response.model_spec.version.value
    return outputs


def read_classification(response: Message) -> Classification:
    rows = [each.classes for each in response.result.classifications]
    return Classification(
        [[each.label for each in row] for row in rows],
        np.array([[each.score for each in row] for row in rows], np.float32),
        response.model_spec.version.value,
    )


def read_regression(response: Message) -> Regression:
    values = np.array([each.value for each in response.result.regressions], np.float32)
    return Regression(values, response.model_spec.version.value)


def read_status(response: Message) -> list[VersionStatus]:
    return [
        VersionStatus(
            each.version,
            enum_name(each, "state"),
            enum_name(each.status, "error_code"),
            each.status.error_message,
        )
        for each in response.model_version_status
    ]


def read_metadata(response: Message) -> ModelMetadata:
    stored = serving("SignatureDefMap").FromString(response.metadata["signature_def"].value)
    signatures = {
        name: Signature(_specs(each.inputs, each.defaults), _specs(each.outputs), each.method_name)
        for name, each in sorted(stored.signature_def.items())
        if name != "__saved_model_init_op"
    }
    return ModelMetadata(response.model_spec.version.value, signatures)


def _specs(infos: Mapping[str, Message], defaults: Container[str] = ()) -> dict[str, TensorSpec]:
    return dict(
        p for alias in sorted(infos) for p in _parts(alias, infos[alias], alias in defaults)
    )


def _parts(
    alias: str, info: Message, has_default: bool = False
) -> Iterator[tuple[str, TensorSpec]]:
    """savedserve takes and gives a sparse or ragged tensor as its parts, keyed `alias/part`."""
    dtype, declared = dtypes.name_of(info.dtype), info.tensor_shape
    sizes = tuple(dim.size if dim.size >= 0 else None for dim in declared.dim)
    if info.HasField("coo_sparse"):
        rank = None if declared.unknown_rank else len(sizes)
        yield f"{alias}/indices", TensorSpec("int64", (None, rank))
        yield f"{alias}/values", TensorSpec(dtype, (None,))
        yield f"{alias}/dense_shape", TensorSpec("int64", (rank,))
    elif info.HasField("composite_tensor"):
        parts = info.composite_tensor.components
        names = {
            _SPARSE_SPEC: ["indices", "values", "dense_shape"],
            _RAGGED_SPEC: ["values", *(f"row_splits_{i}" for i in range(len(parts) - 1))],
        }.get(info.composite_tensor.type_spec.type_spec_class, list(map(str, range(len(parts)))))
        for name, part in zip(names, parts, strict=False):
            yield from _parts(f"{alias}/{name}", part)
    else:
        yield alias, TensorSpec(dtype, None if declared.unknown_rank else sizes, has_default)
