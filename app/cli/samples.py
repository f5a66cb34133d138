"""Requests to try a model on: a user's file, or the warm-up records in its bundle."""

from functools import partial
from pathlib import Path

from app.protocols.tfserving.recorded import Request, Sample, blaming, read_requests
from app.protocols.tfserving.warmup import WARMUP_FILE
from engine import Model, Signature
from engine.compile.sample_inputs import Recipe
from engine.runtime.signature import Tensors

REQUESTS_HELP = (
    "A file of requests: REST bodies in JSON, one after another, or PredictionLog records, "
    "as in a request log. Or a folder of such files. "
    "Without it: the bundle's warm-up records, else made-up inputs."
)
_MADE_UP_ROWS = (1, 1, 2, 3, 8)


def recorded_samples(model: Model, file: Path | None, default_signature: str = "") -> list[Sample]:
    """`default_signature` is for requests that name none."""
    path = file or model.directory / WARMUP_FILE
    if file is None and not (path.exists() and path.stat().st_size):
        return []
    samples = []
    for request in read_requests(path, default_signature, "" if file else "warm-up"):
        with blaming(path, request.number):
            samples.append(request.sample(model))
    return samples


def made_up_requests(signature: str, recipe: Recipe) -> list[Request]:
    made = [recipe.inputs(rows, seed) for seed, rows in enumerate(_MADE_UP_ROWS)]
    return [
        Request(signature, partial(_as_json_would, inputs), "made-up", number)
        for number, inputs in enumerate(made, 1)
    ]


def _as_json_would(inputs: Tensors, signature: Signature) -> Tensors:
    """Another version may want the same numbers in another width."""
    wanted = {alias: spec.dtype for alias, spec in signature.inputs.items()}
    return {
        alias: array.astype(wanted[alias], copy=False)
        if alias in wanted and wanted[alias].kind == array.dtype.kind
        else array
        for alias, array in inputs.items()
    }
