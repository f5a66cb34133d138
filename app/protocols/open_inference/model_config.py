"""A version's signature, as the config that Triton would need for it."""

from collections.abc import Mapping
from typing import Any

from app import about
from app.protocols.open_inference.catalogue import PLATFORM, signature_name, sizes
from app.protocols.open_inference.tensors import datatype
from engine import Signature, TensorSpec
from engine.serving.routing import Servable


def model_config(servable: Servable, signature: str = "") -> dict[str, Any]:
    chosen = servable.model.signature(signature_name(servable.model, signature))
    largest = servable.schedulers[chosen.name].max_batch_size if _has_batch_axis(chosen) else 0
    inputs = [
        each | {"format": "FORMAT_NONE", "optional": each["name"] in chosen.defaults}
        for each in _tensors(chosen.inputs, is_batched=largest > 0)
    ]
    return {
        "name": servable.name,
        "platform": PLATFORM,
        "backend": about.NAME,
        "max_batch_size": largest,
        "input": inputs,
        "output": _tensors(chosen.outputs, is_batched=largest > 0),
        **({"dynamic_batching": {}} if largest else {}),
    }


def _has_batch_axis(signature: Signature) -> bool:
    """Triton has no input that is a batch of scalars, and its tools cannot fill one."""
    inputs, outputs = signature.inputs.values(), signature.outputs.values()
    return all(spec.shape and spec.shape[0] is None for spec in (*inputs, *outputs)) and all(
        len(sizes(spec)) > 1 for spec in inputs
    )


def _tensors(specs: Mapping[str, TensorSpec], is_batched: bool) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "data_type": f"TYPE_{datatype(spec.dtype).replace('BYTES', 'STRING')}",
            "dims": sizes(spec)[1:] if is_batched else sizes(spec),
        }
        for name, spec in specs.items()
    ]
