"""Drives gRPC's own core from the event loop.

The core does HTTP/2, TLS, compression and deadlines. `grpc.aio` spends three times as much on each
call as all of that takes, so this uses the binding beneath it, as grpcio's threaded server does.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any
from urllib.parse import unquote

import grpc
from grpc._cython import cygrpc

Metadata = Sequence[tuple[str, str]]
Handler = Callable[["Rpc"], Coroutine[Any, Any, None]]

_OFFERS = 64  # calls that the core may hand over between two turns of the loop
_TURN_SECONDS = 0.005  # taking an event copies its message, which may be large
# While calls follow each other this closely, polling for the next is quicker than being woken.
_SPIN_SECONDS = 0.0003
_WATCH_AFTER_SECONDS = 0.01  # a call that ends sooner is spared the event that tells of its end
_NO_EVENT = cygrpc.CompletionType.queue_timeout
_CODES = {code.name: code.value[0] for code in grpc.StatusCode}


class Rpc:
    """One call. Its task is cancelled if the client gives up."""

    __slots__ = ("_call", "_started", "_watched", "metadata", "method", "seconds_left", "task")
    task: "asyncio.Task[None]"

    def __init__(self, event: Any) -> None:
        details = event.call_details
        self.method: bytes = details.method
        self.seconds_left: float = details.deadline - time.time()
        self.metadata: Metadata = event.invocation_metadata
        self._call, self._started, self._watched = event.call, False, False

    @property
    def peer(self) -> str:
        """Such as `ipv4:127.0.0.1:40000`, `ipv6:[::1]:40000` or `unix:`."""
        return unquote(self._call.peer().decode())

    async def receive(self) -> bytes | None:
        """None once the client has no more to send, or has gone."""
        await self._perform(operation := cygrpc.ReceiveMessageOperation(0))
        return operation.message()

    async def send(self, message: bytes) -> None:
        await self._perform(*self._headers(), cygrpc.SendMessageOperation(message, 0))

    def finish(
        self, message: bytes | None, code: str = "OK", details: str = "", trailers: Metadata = ()
    ) -> None:
        operations = self._headers()
        if message is not None:
            operations.append(cygrpc.SendMessageOperation(message, 0))
        operations.append(
            cygrpc.SendStatusFromServerOperation(trailers, _CODES[code], details.encode(), 0)
        )
        if not self._watched:
            self._watched = True
            operations.append(cygrpc.ReceiveCloseOnServerOperation(0))
        self._call.start_server_batch(operations, None)

    def cancel(self) -> None:
        self._call.cancel()

    def watch(self) -> None:
        if not self._watched:
            self._watched = True
            self._call.start_server_batch([cygrpc.ReceiveCloseOnServerOperation(0)], self._closed)

    def _closed(self, event: Any) -> None:
        if event.batch_operations[0].cancelled():
            self.task.cancel()

    def _headers(self) -> list[Any]:
        started, self._started = self._started, True
        return [] if started else [cygrpc.SendInitialMetadataOperation(None, 0)]

    def _perform(self, *operations: Any) -> "asyncio.Future[None]":
        done = self.task.get_loop().create_future()
        self._call.start_server_batch(operations, partial(_settle, done))
        return done


def _settle(done: "asyncio.Future[None]", _event: Any) -> None:
    """With the event as its result, a cycle would keep the message until a collection."""
    if not done.done():
        done.set_result(None)


class Transport:
    """An event's tag is the function to call with it, or None."""

    def __init__(self, handler: Handler, options: Sequence[tuple[str, Any]]) -> None:
        self._handler, self._loop = handler, asyncio.get_running_loop()
        self._queue, self._server = cygrpc.CompletionQueue(), cygrpc.Server(tuple(options), False)
        self._server.register_completion_queue(self._queue)
        self._calls: set[Rpc] = set()
        self._drained = threading.Lock()
        self._last_event = 0.0
        self._is_dense = self._stopping = self._watch_is_due = False

    def listen(self, address: str, credentials: Any) -> bool:
        return bool(
            self._server.add_http2_port(address.encode(), credentials and credentials._credentials)
        )

    def start(self) -> None:
        self._server.start()
        for _ in range(_OFFERS):
            self._offer()
        self._drained.acquire()
        threading.Thread(target=self._wake_on_events, name="grpc", daemon=True).start()

    async def stop(self, grace_seconds: float) -> None:
        self._stopping, stopped = True, self._loop.create_future()
        self._server.shutdown(self._queue, stopped.set_result)
        await asyncio.wait([stopped], timeout=grace_seconds)
        self._server.cancel_all_calls()

    def _wake_on_events(self) -> None:
        """Waits only while the loop is not polling, so a busy server pays for no thread hop."""
        while True:
            self._loop.call_soon_threadsafe(self._drain, self._queue.poll())
            self._drained.acquire()

    def _drain(self, event: Any = None) -> None:
        poll = self._queue.poll
        now = time.monotonic()
        end, is_recent = now + _TURN_SECONDS, now - self._last_event < _SPIN_SECONDS
        event = event or poll(0)
        if event.completion_type == _NO_EVENT:
            if is_recent and self._is_dense and len(self._calls) < 2:
                self._loop.call_soon(self._drain)
            else:
                self._drained.release()
            return
        try:
            while True:
                if event.tag:
                    event.tag(event)
                if time.monotonic() > end or (event := poll(0)).completion_type == _NO_EVENT:
                    return
        finally:
            self._last_event = time.monotonic()
            self._loop.call_soon(self._drain)

    def _offer(self) -> None:
        if not self._stopping:
            self._server.request_call(self._queue, self._queue, self._arrived)

    def _arrived(self, event: Any) -> None:
        self._offer()
        if not event.success:
            return
        self._is_dense = time.monotonic() - self._last_event < _SPIN_SECONDS
        rpc = Rpc(event)
        rpc.task = self._loop.create_task(self._serve(rpc))
        self._calls.add(rpc)
        if not self._watch_is_due:
            self._watch_is_due = True
            self._loop.call_later(_WATCH_AFTER_SECONDS, self._watch_calls)

    async def _serve(self, rpc: Rpc) -> None:
        try:
            await self._handler(rpc)
        except BaseException:
            rpc.cancel()
            raise
        finally:
            self._calls.remove(rpc)

    def _watch_calls(self) -> None:
        self._watch_is_due = False
        for rpc in self._calls:
            rpc.watch()
