"""Replays the requests that were recorded with a version."""

from itertools import islice

from google.protobuf.message import DecodeError

from app.protocols.tfserving.examples import TASKS, Examples, multi_tasks
from app.protocols.tfserving.predict_proto import decode_inputs
from app.protos import serving
from app.protos.tfrecord import MAX_WARMUP_RECORDS, read_records
from engine import EngineError, InvalidInput, LoadError, Model
from engine.errors import ResourceExhausted, Unavailable
from engine.protos import Message

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"


def replay_warmup(model: Model, iterations: int) -> int:
    """Returns the number of records. Any fault in one fails the load."""
    path = model.directory / WARMUP_FILE
    records = list(islice(read_records(path), MAX_WARMUP_RECORDS + 1))
    if len(records) > MAX_WARMUP_RECORDS:
        raise InvalidInput(f"{path} has more than {MAX_WARMUP_RECORDS} records.")
    for number, data in enumerate(records, 1):
        try:
            record = serving("PredictionLog").FromString(data)
            for _ in range(iterations):
                _replay(model, record)
        except DecodeError as error:
            message = f"Record {number} of {path} is no PredictionLog."
            raise LoadError(message, "INVALID_ARGUMENT") from error
        except EngineError as error:
            message = f"Record {number} of {path} failed: {error}"
            if isinstance(error, ResourceExhausted | Unavailable):  # it may load later
                raise ResourceExhausted(message) from error
            raise LoadError(message, error.code) from error
    return len(records)


def _replay(model: Model, record: Message) -> None:
    kind = record.WhichOneof("log_type")
    if kind is None:
        raise InvalidInput("It is no predict, classify, regress or multi-inference request.")
    request = getattr(record, kind).request
    if kind == "predict_log":
        name = request.model_spec.signature_name
        model.predict(decode_inputs(request), name, list(request.output_filter))
        return
    if kind == "multi_inference_log":
        tasks = multi_tasks(request, model.signature)
    else:
        tasks = {request.model_spec.signature_name: TASKS[kind.removesuffix("_log")]}
    examples = Examples.of(request.input).tensor()
    for name, task in tasks.items():
        outputs = model.predict({"inputs": examples}, name, task.fetches(model.signature(name)))
        task.write(*task.results(outputs, len(examples)))
