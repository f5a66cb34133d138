"""Every request's way, on any protocol: authorise, read, lease, decode, run, encode, observe."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from app.context import RequestContext, Target
from app.endpoints import Access, Call, Endpoint, InferenceEndpoint, Run
from app.errors import PermissionDenied, describe
from app.offload import LARGE_BYTES, THREADS, offload
from app.rollouts.copies import RequestCopy
from app.rollouts.trials import Trials
from app.security.buffers import SMALL_BYTES
from app.service import NotInMemory, Service
from app.telemetry.access_log import log_request
from app.telemetry.logs import request_id
from engine import Signature
from engine.runtime.signature import Tensors
from engine.serving.batching import Timeline
from engine.serving.routing import Servable

REQUEST_ID = b"x-request-id"
_FASTER_THAN_JSON = 4  # protobuf is parsed at least that many times as fast, byte for byte


class Outcome(NamedTuple):
    reply: Any  # None unless the code is OK
    code: str
    message: str
    error: Exception | None
    request_id: str  # empty if nobody could look for it


class Pipeline:
    def __init__(self, service: Service) -> None:
        self.service, self._logs_all = service, service.settings.log_requests
        self._tracer, self._is_timed = service.tracer, self._logs_all or bool(service.tracer)
        self.trials = Trials(service)
        # A parsed message is several times its tensors' size, so few may wait to be decoded.
        self._turns = asyncio.Semaphore(THREADS)

    async def serve(self, call: Call, context: RequestContext) -> Outcome:
        service, access = self.service, Access.USER
        reply, code, message, fault = None, "OK", "", None
        try:
            endpoint = call.route()
            if isinstance(endpoint, InferenceEndpoint):
                context.api, context.is_counted = endpoint.api, True
                context.model = endpoint.route.name if endpoint.route else ""
                if self._is_timed:
                    context.timeline = Timeline()
            if (access := endpoint.access) is not Access.OPEN:
                self._authorise(call, context, access)
            reply = await self.dispatch(call, endpoint, context, await call.read(context))
        except asyncio.CancelledError:
            code = "CANCELLED"
        except Exception as error:
            (code, message), fault = describe(error), error
        if context.is_counted:  # before the lease ends: the metrics forget an unloaded version
            service.metrics.finish(context, code)
        self.release(context)
        if self._tracer and access is not Access.OPEN:
            self._tracer.finish(context, *call.address()[:2], code, message, fault)
        given, is_logged = context.header(REQUEST_ID), self._logs_all and access is not Access.OPEN
        identity = ""
        if message or self._logs_all or given is not None:
            identity = request_id((given or b"").decode("latin-1"))
        if is_logged or code == "INTERNAL":
            log_request(context, identity, str(call.address()), code, message)
        return Outcome(reply, code, message, fault, identity)

    def dispatch(
        self,
        call: Call,
        endpoint: Endpoint | InferenceEndpoint,
        context: RequestContext,
        body: bytes,
    ) -> Awaitable[Any]:
        """A further process overrides this, to pass some calls on to the first."""
        return self.answer(endpoint, context, body)

    def answer(
        self, endpoint: Endpoint | InferenceEndpoint, context: RequestContext, body: bytes
    ) -> Awaitable[Any]:
        """The part between reading and observing. `release` must follow."""
        if isinstance(endpoint, Endpoint):
            return self._once_loaded(context, endpoint.handler, self.service, context, body)
        return self._infer(endpoint, context, body)

    def release(self, context: RequestContext) -> None:
        if context.held:
            self.service.buffers.release(context)
        if context.lease:
            context.lease.release()
            context.lease = None

    async def _once_loaded(
        self, context: RequestContext, step: Callable[..., Awaitable[Any]], *arguments: Any
    ) -> Any:
        while True:
            try:
                return await step(*arguments)
            except NotInMemory as absent:
                (dormant,) = absent.args
            await self.service.await_load(context, dormant)

    async def _lease_once_loaded(self, context: RequestContext, target: Target) -> Servable:
        async def lease() -> Servable:
            return self.service.lease(context, target)

        if context.timeline:
            context.timeline.begin("load")
        servable = await self._once_loaded(context, lease)
        if context.timeline:
            context.timeline.begin("decode")
        return servable

    def _authorise(self, call: Call, context: RequestContext, access: Access) -> None:
        if keys := self.service.keys:
            sent = context.header(b"authorization") or b"", context.header(b"x-api-key") or b""
            context.is_admin = keys.check(*sent, admin=access is Access.ADMIN)
        elif access is Access.ADMIN and not (
            context.settings.allow_remote_reload or call.is_local()
        ):
            raise PermissionDenied(
                "Without a key, this call is taken only from the server's own host, at a loopback "
                "address, and not from a proxy or a web page. Set admin_keys_file, or "
                "allow_remote_reload."
            )

    async def _infer(
        self, endpoint: InferenceEndpoint, context: RequestContext, body: bytes
    ) -> Any:
        service, form = self.service, endpoint.form
        size = len(body) // _FASTER_THAN_JSON if form.is_binary else len(body)
        # No `async with` and no comprehension that awaits: each costs small requests a coroutine.
        decoded, runs = [], []
        if timeline := context.timeline:
            timeline.begin("decode")
        if has_turn := size >= LARGE_BYTES:
            await self._turns.acquire()
        try:
            request = await offload(size, form, context, endpoint.route, body)
            is_tried = request.target.name in service.copying.tried
            copy = RequestCopy.of(context, endpoint, body) if is_tried else None
            del body
            try:
                servable = service.lease(context, request.target)
            except NotInMemory:
                if has_turn:  # other models' requests must not wait for this load
                    has_turn = False
                    self._turns.release()
                servable = await self._lease_once_loaded(context, request.target)
            signatures = request.signatures(servable.model)
            context.signature = signatures[-1].name
            if (added := request.added_bytes()) >= SMALL_BYTES:
                service.buffers.take(context, added)
            size = max(added, request.undecoded_bytes)
            for signature in signatures:
                decoded.append((signature, *await offload(size, request.decode, signature)))
        finally:
            if has_turn:
                self._turns.release()
        started = monotonic() if copy else 0
        for each in decoded:
            runs.append(Run(*each, await self._run(context, *each)))
        seconds = monotonic() - started if copy else 0
        if timeline:
            timeline.begin("encode")
        size = sum([array.nbytes for run in runs for array in run.outputs.values()])
        reply = await offload(size, request.encode, runs)
        if service.request_log.samples(context):
            service.request_log.add(context, partial(request.fill_log, runs=runs))
        if copy:
            self.trials.observe(servable, copy, runs, seconds)
        return reply

    async def _run(
        self, context: RequestContext, signature: Signature, inputs: Tensors, wanted: Sequence[str]
    ) -> Tensors:
        assert context.lease
        context.signature, started = signature.name, monotonic()
        scheduler = context.lease.schedulers[signature.name]
        outputs = await scheduler.run(inputs, wanted, context.deadline, context.timeline)
        if metrics := self.service.metrics.tf_serving_requests:
            metrics.ran(context, monotonic() - started)
        return outputs
