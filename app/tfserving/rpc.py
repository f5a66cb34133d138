"""PredictionService and ModelService."""

from typing import Any

from app.buffers import SMALL_BYTES
from app.call import Call
from app.config_files import log_config, model_list
from app.errors import LoadFailed, PermissionDenied
from app.protos import serving
from app.rpc.methods import Method
from app.service import Service, off_loop_if_large, size_of
from app.tfserving import calls, model_info
from app.tfserving.examples import PREDICT, multi_tasks
from app.tfserving.predict_proto import declared_size, encode_response, filled_inputs, parse_request
from engine.errors import FailedPrecondition, InvalidInput
from engine.protos import Message


async def _predict(service: Service, call: Call, parsed: Any) -> bytes:
    request, stored_inputs = parsed
    spec = request.model_spec
    servable = calls.resolve_spec(service, call, spec)
    try:
        lane = service.lane(call, servable, spec.signature_name)
    except InvalidInput as error:  # this call alone has its own code for an unknown signature
        raise FailedPrecondition(str(error)) from error
    calls.check_method_name(service, lane.signature, PREDICT)
    inputs, short = stored_inputs()
    if short:
        if (size := declared_size(inputs, short)) >= SMALL_BYTES:
            service.buffers.take(call, size)
        inputs |= await off_loop_if_large(size, filled_inputs, inputs, short)
    outputs = await service.predict(call, lane, inputs, tuple(request.output_filter))
    return await off_loop_if_large(
        size_of(outputs),
        encode_response,
        (servable.name, servable.version, call.signature),
        outputs,
        service.settings.enable_serialization_as_tensor_content,
        lane.signature.quantised,
    )


async def _multi_inference(service: Service, call: Call, request: Message) -> Message:
    if not request.tasks:
        raise InvalidInput("The request has no tasks.")
    servable = calls.resolve_spec(service, call, request.tasks[0].model_spec)
    if others := {task.model_spec.name for task in request.tasks} - {servable.name}:
        raise InvalidInput(f"Every task must name model {servable.name!r}, not {min(others)!r}.")
    tasks = multi_tasks(request, servable.model.signature)
    examples = await calls.examples_of(service, call, request)
    response = serving("MultiInferenceResponse")()
    for name, task in tasks.items():
        answer = response.results.add(
            model_spec=model_info.resolved_spec(servable.name, servable.version, name)
        )
        result = getattr(answer, f"{task.stem}_result")
        await calls.run_task(service, call, servable, name, task, examples, result)
    service.metrics.tf_serving.count_examples(servable.name, len(examples))
    if service.request_log.samples(call):
        service.request_log.add_messages(call, "multi_inference_log", request, response)
    return response


async def _metadata(service: Service, call: Call, request: Message) -> Message:
    if set(request.metadata_field) != {"signature_def"}:
        raise InvalidInput(
            f"metadata_field must be ['signature_def'], not {list(request.metadata_field)}."
        )
    servable = calls.resolve_spec(service, call, request.model_spec)
    spec = model_info.model_spec(servable.name, servable.version)
    response = serving("GetModelMetadataResponse")(model_spec=spec)
    response.metadata["signature_def"].Pack(model_info.signature_defs(servable))
    return response


async def _status(service: Service, call: Call, request: Message) -> Message:
    spec = request.model_spec
    chosen = spec.name, *model_info.chosen_version(spec)
    fields = model_info.status(service.repository, *chosen, call.is_admin)
    for entry in fields["model_version_status"]:
        entry["version"] = int(entry["version"])
    return fields


async def _reload(service: Service, call: Call, request: Message) -> Message:
    total = service.metrics.tf_serving.counter_total
    before = [(name, total(name)) for name in request.metric_names]
    if not call.is_admin:
        _refuse_new_logging(service, request.config)
    added = service.configure(model_list(request.config))
    if failures := await service.repository.first_loads(added):
        causes = (
            f"{n!r} did not load: {why.message(call.is_admin)}" for n, why in failures.items()
        )
        raise LoadFailed(" ".join(causes))
    increases = [{"name": n, "int64_value_increase": total(n) - old} for n, old in before]
    return {"status": {}, "metric": increases}


def _refuse_new_logging(service: Service, config: Message) -> None:
    """It would write other callers' requests to a folder of this caller's choice."""
    for entry in config.model_config_list.config:
        current = service.request_log.configs.get(entry.name)
        if entry.HasField("logging_config") and log_config(entry) != current:
            raise PermissionDenied(
                "A reload that sets logging_config needs a key from admin_keys_file."
            )


SERVICES = {
    "tensorflow.serving.PredictionService": {
        "Predict": Method(_predict, "predict", parse_request),
        "Classify": Method(calls.run_examples, "classify"),
        "Regress": Method(calls.run_examples, "regress"),
        "MultiInference": Method(_multi_inference, "multi_inference"),
        "GetModelMetadata": Method(_metadata),
    },
    "tensorflow.serving.ModelService": {
        "GetModelStatus": Method(_status),
        "HandleReloadConfigRequest": Method(_reload, is_admin=True),
    },
}
