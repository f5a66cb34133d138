"""The HTTP probes of liveness and readiness."""

from app.endpoints import Access, Endpoint
from app.protocols.codecs.json_writing import to_json
from app.protocols.http import JSON, Reply
from app.service import Service


async def _alive(service: Service, *_: object) -> Reply:
    if not service.live:
        return 503, JSON, b'{"status":"dead"}'
    return 200, JSON, b'{"status":"alive"}'


async def _live(service: Service, *_: object) -> Reply:
    return 200 if service.live else 503, JSON, to_json({"live": service.live})


async def _ready(service: Service, *_: object) -> Reply:
    is_ready = service.ready
    return 200 if is_ready else 503, JSON, to_json({"ready": is_ready})


PROBES = {
    b"/": Endpoint(_alive, Access.OPEN),  # where KServe's v1 client looks
    b"/health/live": Endpoint(_live, Access.OPEN),
    b"/health/ready": Endpoint(_ready, Access.OPEN),
    b"/v2/health/live": Endpoint(_live, Access.OPEN),
    b"/v2/health/ready": Endpoint(_ready, Access.OPEN),
}
