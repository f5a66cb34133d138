"""PredictionService and ModelService."""

from collections.abc import Mapping

from app.config.files import log_config, model_list
from app.context import RequestContext
from app.endpoints import Access, Endpoint, InferenceEndpoint
from app.errors import LoadFailed, PermissionDenied
from app.protocols.tfserving import model_info
from app.protocols.tfserving.examples_proto import ExamplesProto, MultiInferenceProto
from app.protocols.tfserving.predict_proto import (
    PredictProto,
)
from app.protocols.unary import unary
from app.protos import serving
from app.service import RELOAD_CALL, Service
from engine.errors import EngineError, InvalidInput
from engine.protos import Message
from engine.serving.lifecycle.first_loads import first_loads


async def _metadata(service: Service, context: RequestContext, request: Message) -> Message:
    if set(request.metadata_field) != {"signature_def"}:
        raise InvalidInput(
            f"metadata_field must be ['signature_def'], not {list(request.metadata_field)}."
        )
    servable = service.lease(context, model_info.target_of(request.model_spec))
    spec = model_info.model_spec(servable.name, servable.version)
    response = serving("GetModelMetadataResponse")(model_spec=spec)
    response.metadata["signature_def"].Pack(model_info.signature_defs(servable))
    return response


async def _status(service: Service, context: RequestContext, request: Message) -> Message:
    target = model_info.target_of(request.model_spec)
    fields = model_info.status(service.manager, target, context.is_admin)
    for entry in fields["model_version_status"]:
        entry["version"] = int(entry["version"])
    return fields


async def _reload(service: Service, context: RequestContext, request: Message) -> Message:
    total = service.metrics.tf_serving.counter_total
    before = [(name, total(name)) for name in request.metric_names]
    if not context.is_admin:
        _refuse_new_logging(service, request.config)
    try:
        added = service.models.reload(model_list(request.config))
    except EngineError as error:
        service.note_refusal(RELOAD_CALL, f"A reload of the model config was refused. {error}")
        raise
    service.note_refusal(RELOAD_CALL, "")
    await service.manager.replicas.follow_routes()
    if failures := await first_loads(service.manager, added):
        causes = (
            f"{n!r} did not load: {why.message(context.is_admin)}" for n, why in failures.items()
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


_PREDICTION, _MODEL = "tensorflow.serving.PredictionService", "tensorflow.serving.ModelService"
SERVICES: dict[str, Mapping[str, Endpoint | InferenceEndpoint]] = {
    _PREDICTION: {
        "Predict": InferenceEndpoint("predict", PredictProto),
        "Classify": InferenceEndpoint("classify", ExamplesProto),
        "Regress": InferenceEndpoint("regress", ExamplesProto),
        "MultiInference": InferenceEndpoint("multi_inference", MultiInferenceProto),
        **unary(_PREDICTION, Access.USER, GetModelMetadata=_metadata),
    },
    _MODEL: {
        **unary(_MODEL, Access.USER, GetModelStatus=_status),
        **unary(_MODEL, Access.ADMIN, HandleReloadConfigRequest=_reload),
    },
}
