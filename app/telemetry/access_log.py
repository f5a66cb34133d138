"""One line for a request: for each with `log_requests`, else only for faults of the server."""

import logging
import re
from time import monotonic

from app.context import RequestContext
from app.telemetry.logs import MAX_TEXT

log = logging.getLogger(__name__)
# W3C Trace Context. Only a later version than 00 may have more fields.
_TRACEPARENT = re.compile(
    rb"(?!ff|00.{53}-)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(-.*)?"
)


def log_request(
    context: RequestContext, request_id: str, target: str, code: str, message: str
) -> None:
    ended = monotonic()
    fields = {
        "request_id": request_id,
        "trace_id": context.trace_id or _callers_trace_id(context),
        "protocol": context.protocol,
        "target": target[:MAX_TEXT],
        "model": context.model[:MAX_TEXT],
        "version": context.version,
        "signature": context.signature,
        "code": code,
        "error": message,
        "seconds": round(ended - context.started, 6),
        **_split(context, ended),
    }
    level = logging.ERROR if code == "INTERNAL" else logging.INFO
    log.log(level, "Request", extra={"fields": {k: v for k, v in fields.items() if v != ""}})


def _callers_trace_id(context: RequestContext) -> str:
    found = _TRACEPARENT.fullmatch((context.header(b"traceparent") or b"").strip())
    return found[1].decode() if found else ""


def _split(context: RequestContext, ended: float) -> dict[str, float]:
    split: dict[str, float] = {}
    for phase in context.timeline.phases(ended) if context.timeline else ():
        name = f"{phase.name}_seconds"
        split[name] = round(split.get(name, 0) + phase.end - phase.start, 6)
        if phase.batch_rows:
            split["batch_size"] = phase.batch_rows
    return split
