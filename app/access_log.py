"""One line for a request: for each with `log_requests`, else only for faults of the server."""

import logging
from time import monotonic

from app.call import Call

log = logging.getLogger(__name__)
_MAX_TEXT = 200


def log_request(call: Call, request_id: str, target: str, code: str, message: str) -> None:
    fields = {
        "request_id": request_id,
        "protocol": call.protocol,
        "target": target[:_MAX_TEXT],
        "model": call.model[:_MAX_TEXT],
        "version": call.version,
        "signature": call.signature,
        "code": code,
        "error": message,
        "seconds": round(monotonic() - call.started, 6),
    }
    level = logging.ERROR if code == "INTERNAL" else logging.INFO
    log.log(level, "Request", extra={"fields": {k: v for k, v in fields.items() if v != ""}})
