"""Reads recorded requests: REST bodies in JSON, or PredictionLog records."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from app.protocols.codecs.json_reading import member
from app.protocols.tfserving import examples_json, predict_json
from app.protocols.tfserving.examples import Examples
from app.protocols.tfserving.predict_proto import decode_inputs
from app.protocols.tfserving.warmup import WARMUP_FILE
from app.protos import serving
from app.protos.tfrecord import read_records
from engine import EngineError, InvalidInput, Model, Signature
from engine.compile.comparison import Answer
from engine.runtime.model import DEFAULT_SIGNATURE
from engine.runtime.options import Recorded
from engine.runtime.signature import Tensors

_SPACE = re.compile(r"\s*")


@dataclass(frozen=True)
class Sample:
    signature: str
    inputs: Tensors
    source: str
    number: int  # its place in that source, from 1
    outputs: tuple[str, ...] = ()  # none: all

    def answer(self, model: Model) -> Answer:
        try:
            return model.signatures[self.signature].run(self.inputs, self.outputs)
        except EngineError as error:
            return error


class Request(NamedTuple):
    """As it was sent, and so for any version."""

    signature: str
    decode: Callable[[Signature], Tensors]
    source: str
    number: int
    outputs: tuple[str, ...] = ()

    def sample(self, model: Model) -> Sample:
        signature = model.signature(self.signature)
        inputs = signature.check(self.decode(signature), self.outputs)
        return Sample(self.signature, inputs, self.source, self.number, self.outputs)


def calibration_requests(directory: Path, file: str) -> list[Recorded]:
    """Those in `file`, or else the version's warm-up records, if it has any."""
    path = Path(file) if file else directory / WARMUP_FILE
    if not (file or (path.exists() and path.stat().st_size)):
        return []
    return [(each.signature, each.decode) for each in read_requests(path, "")]


def read_requests(path: Path, default_signature: str, source: str = "") -> list[Request]:
    """From a file, or from a folder's files, such as a request log's, numbered straight through."""
    files = sorted(filter(Path.is_file, path.glob("[!.]*"))) if path.is_dir() else [path]
    requests: list[Request] = []
    for file in files:
        before = requests[-1].number if requests else 0
        found = _read_file(file, default_signature, source or path.absolute().name)
        requests += [each._replace(number=before + each.number) for each in found]
    if not requests:
        raise InvalidInput(f"{path} holds no requests.")
    return requests


def _read_file(path: Path, default_signature: str, source: str) -> Iterator[Request]:
    with path.open("rb") as opened:
        is_binary = b"\0" in opened.read(8)  # the high bytes of the first record's length
    default = default_signature or DEFAULT_SIGNATURE
    for number, sent in enumerate(read_records(path) if is_binary else _documents(path), 1):
        with blaming(path, number):
            for name, decode, outputs in (_from_record if is_binary else _from_json)(sent):
                yield Request(name or default, decode, source, number, outputs)


@contextmanager
def blaming(path: Path, number: int) -> Iterator[None]:
    try:
        yield
    except (EngineError, DecodeError) as error:
        raise InvalidInput(f"Request {number} of {path} is not valid: {error}") from error


def _documents(path: Path) -> Iterator[Any]:
    try:
        text, position = path.read_text("utf-8-sig").strip(), 0
        while position < len(text):
            document, position = json.JSONDecoder().raw_decode(text, position)
            yield from document if isinstance(document, list) else [document]
            position = _SPACE.match(text, position).end()  # type: ignore[union-attr]
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path} is neither JSON nor a TFRecord file: {error}") from error


_Call = tuple[str, Callable[[Signature], Tensors], tuple[str, ...]]


def _from_json(document: Any) -> Iterator[_Call]:
    if not isinstance(document, dict):
        raise InvalidInput('It must be an object with "instances", "inputs" or "examples".')
    name = member(document, "signature_name", str, "")
    if "examples" in document:
        yield name, lambda to: {"inputs": examples_json.decode(document, to).tensor()}, ()
    else:
        yield name, partial(predict_json.decode, document), ()


def _from_record(data: Any) -> Iterator[_Call]:
    record = serving("PredictionLog").FromString(data)
    if (kind := record.WhichOneof("log_type")) is None:
        raise InvalidInput("It is no predict, classify, regress or multi-inference request.")
    request = getattr(record, kind).request
    for task in request.tasks if kind == "multi_inference_log" else [request]:
        name = task.model_spec.signature_name
        if kind == "predict_log":
            yield name, lambda _: decode_inputs(request), tuple(request.output_filter)
        else:
            yield name, lambda _: {"inputs": Examples.of(request.input).tensor()}, ()
