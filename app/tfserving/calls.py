"""The calls that REST and gRPC share."""

import numpy as np

from app.buffers import SMALL_BYTES
from app.call import Call
from app.service import Service, off_loop_if_large
from app.tfserving.examples import PREDICT, TASKS, Task, serialised_examples
from app.tfserving.model_info import chosen_version, resolved_spec
from engine import EngineError, InvalidInput, Signature
from engine.dtypes import Array
from engine.limits import check_allocation
from engine.protos import Message
from engine.serving.lifecycle import Servable


def resolve_spec(service: Service, call: Call, spec: Message) -> Servable:
    return service.resolve(call, spec.name, *chosen_version(spec))


def check_method_name(service: Service, signature: Signature, method_name: str) -> None:
    if not service.settings.enable_signature_method_name_check:
        return
    allowed = [method_name]
    if method_name == PREDICT:
        allowed += [task.method_name for task in TASKS.values()]
    if signature.method_name not in allowed:
        raise (EngineError if method_name == PREDICT else InvalidInput)(
            f"Signature {signature.name!r} has the method_name {signature.method_name!r}, "
            f"but this call needs one of {allowed}."
        )


async def run_examples(
    service: Service, call: Call, request: Message, servable: Servable | None = None
) -> Message:
    """Classify or regress, as `call.api` says."""
    task, spec = TASKS[call.api], request.model_spec
    servable = servable or resolve_spec(service, call, spec)
    examples, response = await examples_of(service, call, request), task.message("Response")
    await run_task(service, call, servable, spec.signature_name, task, examples, response.result)
    response.model_spec.CopyFrom(resolved_spec(servable.name, servable.version, call.signature))
    if service.request_log.samples(call):
        service.request_log.add_messages(call, f"{task.api}_log", request, response)
    return response


async def examples_of(service: Service, call: Call, request: Message) -> Array:
    """The context is copied into every example, so a small request can grow large here."""
    given = request.input.example_list_with_context
    if (copies := len(given.examples) * given.context.ByteSize()) >= SMALL_BYTES:
        check_allocation((copies,), np.uint8)
        service.buffers.take(call, copies)
    return await off_loop_if_large(call.held, serialised_examples, request.input)


async def run_task(
    service: Service,
    call: Call,
    servable: Servable,
    signature_name: str,
    task: Task,
    examples: Array,
    result: Message,
) -> None:
    lane = service.lane(call, servable, signature_name)
    check_method_name(service, lane.signature, task.method_name)
    outputs = await service.run(call, lane, {"inputs": examples}, task.fetches(lane.signature))
    task.fill(result, outputs, len(examples))
