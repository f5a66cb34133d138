"""Says where the server listens, with a request that can be pasted."""

import logging
import shlex
from contextlib import suppress
from urllib.parse import quote

from app.protocols.codecs.json_writing import tensor_json, to_json
from app.service import Service
from app.transports.addresses import host_and_port
from engine import EngineError, Signature
from engine.compile.warmup import example_inputs, rehearsal
from engine.dtypes import STRING
from engine.runtime.model import DEFAULT_SIGNATURE
from engine.serving.routing import Servable

log = logging.getLogger(__name__)
_MAX_TRIAL_SECONDS = 0.5  # the ports are open by now
_MAX_PASTED_VALUES = 200


def log_startup_banner(service: Service) -> None:
    settings, router = service.settings, service.router
    places = {
        "REST on port": settings.rest_api_port,
        "gRPC on port": settings.port,
        "gRPC on": settings.grpc_socket_path,
    }
    listening = ", ".join(f"{what} {where}" for what, where in places.items() if where)
    log.info("%s: %s", "Ready" if service.ready else "Listening, but not ready", listening)
    servables = [each for name in router.names() if (each := router.routes(name).default)]
    if not settings.rest_api_port:
        return
    host = "localhost" if settings.host in ("", "0.0.0.0", "::") else settings.host
    scheme = "https" if settings.tls_cert_file else "http"
    origin = f"{scheme}://{host_and_port(host, settings.rest_api_port)}"
    log.info("The status page is %s/ui", origin)
    if servables:
        command = _example_command(f"{origin}/v1/models/", servables)
        if settings.api_keys_file:
            command += ' -H "Authorization: Bearer $KEY"'
        log.info("Try it:", extra={"block": command})


def _example_command(root: str, servables: list[Servable]) -> str:
    for servable in servables:
        signatures = servable.model.signatures
        for name in sorted(signatures, key=lambda name: name != DEFAULT_SIGNATURE):
            with suppress(EngineError):
                url = f"{root}{quote(servable.name, safe='')}:predict"
                return predict_command(url, signatures[name])
    return f"curl {root}{quote(servables[0].name, safe='')}/metadata"


def predict_command(url: str, signature: Signature) -> str:
    specs = signature.inputs.values()
    # Only the model knows what its strings and its free sizes must be.
    if not specs or signature.stateful or any(spec.dtype == STRING for spec in specs):
        raise EngineError
    inputs = example_inputs(signature)
    if any(None in (spec.shape or ())[1:] or spec.shape is None for spec in specs):
        with rehearsal(_MAX_TRIAL_SECONDS):
            signature.run(inputs)
    body = {} if signature.name == DEFAULT_SIGNATURE else {"signature_name": signature.name}
    if sum(array.size for array in inputs.values()) <= _MAX_PASTED_VALUES:
        text = to_json(body | {"inputs": {a: tensor_json(t) for a, t in inputs.items()}}).decode()
        return f"curl {url} -d {shlex.quote(text)}"
    tensors = []
    for alias, array in inputs.items():
        zeros = "False" if array.dtype.kind == "b" else "0"
        for size in reversed(array.shape):
            zeros = f"[{zeros}]*{size}"
        tensors.append(f"{to_json(alias).decode()}: {zeros}")
    source = f"dict({to_json(body).decode()}, inputs={{{', '.join(tensors)}}})"
    program = shlex.quote(f"import json; print(json.dumps({source}))")
    return f"python3 -c {program} | curl {url} -d @-"
