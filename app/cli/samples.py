"""Requests to try a model on: a user's file, or the warm-up records in its bundle."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from app.protocols.codecs.json_reading import member
from app.protocols.tfserving import examples_json, predict_json
from app.protocols.tfserving.examples import Examples
from app.protocols.tfserving.predict_proto import decode_inputs
from app.protocols.tfserving.warmup import WARMUP_FILE
from app.protos import serving
from app.protos.tfrecord import read_records
from engine import EngineError, InvalidInput, Model
from engine.runtime.signature import Tensors

REQUESTS_HELP = (
    "A file of requests: REST bodies in JSON, one after another, or PredictionLog records. "
    "Without it: the bundle's warm-up records, else made-up inputs."
)
_SPACE = re.compile(r"\s*")


@dataclass(frozen=True)
class Sample:
    signature: str
    inputs: Tensors
    source: str
    number: int  # its place in that source, from 1
    outputs: tuple[str, ...] = ()  # none: all


def recorded_samples(model: Model, file: Path | None, default_signature: str = "") -> list[Sample]:
    """`default_signature` is for requests that name none."""
    path, source = file or model.directory / WARMUP_FILE, file.name if file else "warm-up"
    if file is None and not path.exists():
        return []
    with path.open("rb") as opened:
        is_binary = b"\0" in opened.read(8)  # the high bytes of the first record's length
    samples = []
    for number, request in enumerate(read_records(path) if is_binary else _documents(path), 1):
        try:
            read = _from_record if is_binary else _from_json
            for name, inputs, outputs in read(request, model, default_signature):
                signature = model.signature(name)
                inputs = signature.check(inputs, outputs)
                samples.append(Sample(signature.name, inputs, source, number, outputs))
        except (EngineError, DecodeError) as error:
            raise InvalidInput(f"Request {number} of {path} is not valid: {error}") from error
    if file and not samples:
        raise InvalidInput(f"{path} holds no requests.")
    return samples


def _documents(path: Path) -> Iterator[Any]:
    try:
        text, position = path.read_text("utf-8-sig").strip(), 0
        while position < len(text):
            document, position = json.JSONDecoder().raw_decode(text, position)
            yield from document if isinstance(document, list) else [document]
            position = _SPACE.match(text, position).end()  # type: ignore[union-attr]
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path} is neither JSON nor a TFRecord file: {error}") from error


_Call = tuple[str, Tensors, tuple[str, ...]]


def _from_json(document: Any, model: Model, default: str) -> Iterator[_Call]:
    if not isinstance(document, dict):
        raise InvalidInput('It must be an object with "instances", "inputs" or "examples".')
    name = member(document, "signature_name", str, "") or default
    if "examples" in document:
        yield name, {"inputs": examples_json.decode(document, model.signature(name)).tensor()}, ()
    else:
        yield name, predict_json.decode(document, model.signature(name)), ()


def _from_record(data: Any, _: Model, default: str) -> Iterator[_Call]:
    record = serving("PredictionLog").FromString(data)
    if (kind := record.WhichOneof("log_type")) is None:
        raise InvalidInput("It is no predict, classify, regress or multi-inference request.")
    request = getattr(record, kind).request
    for task in request.tasks if kind == "multi_inference_log" else [request]:
        name = task.model_spec.signature_name or default
        if kind == "predict_log":
            yield name, decode_inputs(request), tuple(request.output_filter)
        else:
            yield name, {"inputs": Examples.of(request.input).tensor()}, ()
