"""The two clients. They only carry out the steps of `calls`, by blocking or by awaiting."""

import asyncio
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, Unpack

import grpc

from savedserve_client.calls import CallOptions, Calls, Headers, Steps, T
from savedserve_client.connection import TLS, Connection
from savedserve_client.examples import Example
from savedserve_client.messages import Inputs
from savedserve_client.results import (
    Classification,
    ModelMetadata,
    Outputs,
    Regression,
    VersionStatus,
)


class _Base:
    def __init__(
        self,
        address: str,
        *,
        api_key: str | None = None,
        tls: TLS | bool = False,
        timeout: float | None = 60.0,
        retries: int = 4,
        idempotent: bool = False,
        headers: Headers | None = None,
        channel_options: Mapping[str, Any] | None = None,
    ) -> None:
        """`address` is the gRPC port's, as in "localhost:8500". The first call connects.

        `timeout` is in seconds, for a whole call with its retries. Only a request that provably
        did not run is sent again, unless `idempotent` says that running it twice does no harm.
        """
        key = {"authorization": f"Bearer {api_key.strip()}"} if api_key else {}
        self._calls = Calls({**(headers or {}), **key}, timeout, retries, idempotent)
        self._connection = Connection(address, tls, channel_options or {})
        # An asyncio channel works only on the event loop that opened it. None: the blocking one.
        self._channels: dict[asyncio.AbstractEventLoop | None, Any] = {}
        self._lock = threading.Lock()

    def _channel(self, loop: asyncio.AbstractEventLoop | None) -> Any:
        with self._lock:
            if loop not in self._channels:
                for ended in [each for each in self._channels if each and each.is_closed()]:
                    del self._channels[ended]
                self._channels[loop] = self._connection.open(grpc.aio if loop else grpc)
            return self._channels[loop]

    def _take_channel(self, loop: asyncio.AbstractEventLoop | None) -> Any:
        with self._lock:
            return self._channels.pop(loop, None)


class Client(_Base):
    """Calls a server, over one connection. Threads may share it."""

    def predict(
        self,
        model: str,
        inputs: Inputs,
        *,
        signature: str = "",
        outputs: Sequence[str] = (),
        **options: Unpack[CallOptions],
    ) -> Outputs:
        """Inputs are cast to the signature's dtypes. A single input needs no name."""
        call = self._calls.start(model, options)
        return self._run(self._calls.predict(call, inputs, signature, outputs))

    def classify(
        self,
        model: str,
        examples: Iterable[Example],
        *,
        context: Example | None = None,
        signature: str = "",
        **options: Unpack[CallOptions],
    ) -> Classification:
        """Each example is a dict of features, and inherits those of the context."""
        call = self._calls.start(model, options)
        return self._run(self._calls.classify(call, examples, context, signature))

    def regress(
        self,
        model: str,
        examples: Iterable[Example],
        *,
        context: Example | None = None,
        signature: str = "",
        **options: Unpack[CallOptions],
    ) -> Regression:
        """Each example is a dict of features, and inherits those of the context."""
        call = self._calls.start(model, options)
        return self._run(self._calls.regress(call, examples, context, signature))

    def status(self, model: str, **options: Unpack[CallOptions]) -> list[VersionStatus]:
        """Of every version that the server has seen, highest first."""
        return self._run(self._calls.status(self._calls.start(model, options)))

    def metadata(self, model: str, **options: Unpack[CallOptions]) -> ModelMetadata:
        """The signatures of the version that would answer."""
        return self._run(self._calls.metadata(self._calls.start(model, options)))

    def close(self) -> None:
        """Ends the connection and its calls. A later call connects again."""
        if channel := self._take_channel(None):
            channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, steps: Steps[T]) -> T:
        channel = self._channel(None)
        try:
            attempt = next(steps)
            while True:
                if attempt.pause:
                    time.sleep(attempt.pause)
                try:
                    reply = attempt.start(channel)
                except grpc.RpcError as error:
                    reply = error
                attempt = steps.send(reply)
        except StopIteration as end:
            return end.value


class AsyncClient(_Base):
    """`Client` for asyncio. Cancelling a call's task cancels it on the server."""

    async def predict(
        self,
        model: str,
        inputs: Inputs,
        *,
        signature: str = "",
        outputs: Sequence[str] = (),
        **options: Unpack[CallOptions],
    ) -> Outputs:
        call = self._calls.start(model, options)
        return await self._run(self._calls.predict(call, inputs, signature, outputs))

    async def classify(
        self,
        model: str,
        examples: Iterable[Example],
        *,
        context: Example | None = None,
        signature: str = "",
        **options: Unpack[CallOptions],
    ) -> Classification:
        call = self._calls.start(model, options)
        return await self._run(self._calls.classify(call, examples, context, signature))

    async def regress(
        self,
        model: str,
        examples: Iterable[Example],
        *,
        context: Example | None = None,
        signature: str = "",
        **options: Unpack[CallOptions],
    ) -> Regression:
        call = self._calls.start(model, options)
        return await self._run(self._calls.regress(call, examples, context, signature))

    async def status(self, model: str, **options: Unpack[CallOptions]) -> list[VersionStatus]:
        return await self._run(self._calls.status(self._calls.start(model, options)))

    async def metadata(self, model: str, **options: Unpack[CallOptions]) -> ModelMetadata:
        return await self._run(self._calls.metadata(self._calls.start(model, options)))

    async def close(self) -> None:
        if channel := self._take_channel(asyncio.get_running_loop()):
            await channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self, steps: Steps[T]) -> T:
        channel = self._channel(asyncio.get_running_loop())
        try:
            attempt = next(steps)
            while True:
                if attempt.pause:
                    await asyncio.sleep(attempt.pause)
                try:
                    reply = await attempt.start(channel)
                except grpc.RpcError as error:
                    reply = error
                attempt = steps.send(reply)
        except StopIteration as end:
            return end.value
