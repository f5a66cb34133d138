"""Calls between two of the server's processes, in both directions."""

import asyncio
import pickle
import socket
from contextlib import suppress
from itertools import count
from typing import Any

from app.errors import describe
from engine.errors import EngineError, Unavailable


class Gone(Unavailable):
    """The other process has ended."""


class Channel:
    """The other end's calls go to the coroutines of `handler`, each as a task."""

    def __init__(self, handler: object) -> None:
        self._handler, self._numbers = handler, count()
        self._asked: dict[int, asyncio.Future[Any]] = {}
        self._answering: dict[int, asyncio.Task[None]] = {}

    async def connect(self, line: socket.socket) -> None:
        self._reader, self._writer = await asyncio.open_connection(sock=line)

    async def call(self, name: str, *arguments: Any) -> Any:
        """Cancelling it cancels the other end's task."""
        if self._writer.is_closing():
            raise Gone("A process of the server has ended. Try again.")
        number = next(self._numbers)
        answer = self._asked[number] = asyncio.get_running_loop().create_future()
        self._send(number, name, arguments)
        try:
            return await answer
        finally:
            if self._asked.pop(number).cancelled():
                self._send(number, "cancel", None)

    async def serve(self) -> None:
        """Returns when the other process has gone."""
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                size = int.from_bytes(await self._reader.readexactly(8))
                self._receive(*pickle.loads(await self._reader.readexactly(size)))
        self._writer.close()
        for task in self._answering.values():
            task.cancel()
        for number in self._asked:
            self._receive(number, "error", Gone("A process of the server has ended. Try again."))

    def _receive(self, number: int, name: str, content: Any) -> None:
        if name == "cancel":
            if task := self._answering.get(number):
                task.cancel()
        elif name not in ("result", "error"):
            task = self._answering[number] = asyncio.create_task(
                self._answer(number, name, content)
            )
            task.add_done_callback(lambda _: self._answering.pop(number))
        elif (answer := self._asked.get(number)) and not answer.done():
            (answer.set_result if name == "result" else answer.set_exception)(content)

    async def _answer(self, number: int, name: str, arguments: tuple[Any, ...]) -> None:
        try:
            self._send(number, "result", await getattr(self._handler, name)(*arguments))
        except Exception as error:
            self._send(number, "error", sendable(error))

    def _send(self, *message: Any) -> None:
        if not self._writer.is_closing():
            data = pickle.dumps(message, 5)
            self._writer.writelines([len(data).to_bytes(8), data])


def sendable(error: Exception) -> EngineError:
    if isinstance(error, EngineError):
        return error
    code, message = describe(error)
    plain = EngineError(message)
    plain.code = code
    return plain
