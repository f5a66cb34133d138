"""One line for a request: for each with `log_requests`, else only for faults of the server."""

import logging
from time import monotonic

from app.context import RequestContext

log = logging.getLogger(__name__)
_MAX_TEXT = 200


def log_request(
    context: RequestContext, request_id: str, target: str, code: str, message: str
) -> None:
    fields = {
        "request_id": request_id,
        "protocol": context.protocol,
        "target": target[:_MAX_TEXT],
        "model": context.model[:_MAX_TEXT],
        "version": context.version,
        "signature": context.signature,
        "code": code,
        "error": message,
        "seconds": round(monotonic() - context.started, 6),
    }
    level = logging.ERROR if code == "INTERNAL" else logging.INFO
    log.log(level, "Request", extra={"fields": {k: v for k, v in fields.items() if v != ""}})
