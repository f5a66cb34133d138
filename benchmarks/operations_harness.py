"""A server over a folder of linked models, and REST clients for it. For operations.py."""

import asyncio
import json
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil


class Reply(NamedTuple):
    sent: float
    received: float
    status: int
    body: bytes

    @property
    def milliseconds(self) -> float:
        return (self.received - self.sent) * 1e3


class Server:
    def __init__(self, process: psutil.Popen, port: int, folder: Path) -> None:
        self.process, self._port, self.folder = process, port, folder
        self.start_seconds = 0.0
        self.idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def send(self, path: str, body: bytes = b"") -> Reply:
        """On an idle connection or a new one, so that a slow reply delays no other request."""
        sent = time.perf_counter()
        connection = self.idle.pop() if self.idle else None
        reader, writer = connection or await asyncio.open_connection("127.0.0.1", self._port)
        head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: localhost\r\n"
        try:
            writer.writelines([f"{head}Content-Length: {len(body)}\r\n\r\n".encode(), body])
            headers = (await reader.readuntil(b"\r\n\r\n")).lower()
            answer = await reader.readexactly(int(re.findall(rb"length: (\d+)", headers)[0]))
        except BaseException:
            writer.close()
            raise
        if b"connection: close" in headers:
            writer.close()
        else:
            self.idle.append((reader, writer))
        return Reply(sent, time.perf_counter(), int(headers[9:12]), answer)

    async def predict(self, model: str, body: bytes, *, may_refuse: bool = False) -> Reply:
        reply = await self.send(f"/v1/models/{model}:predict", body)
        if reply.status != 200 and not (may_refuse and reply.status in (503, 504)):
            raise RuntimeError(f"{model} answered {reply.status}: {reply.body[:300]!r}")
        return reply

    async def roll_out(self, model: str, version: int, source: Path) -> None:
        """Returns once this version alone is loaded."""
        link(self.folder, model, version, source)
        async with asyncio.timeout(300):
            while True:
                listed = json.loads((await self.send(f"/v1/models/{model}")).body)
                states = {int(s["version"]): s for s in listed.get("model_version_status", [])}
                if faults := [f for s in states.values() if (f := s["status"]["error_message"])]:
                    raise RuntimeError(faults[0])
                loaded = {v: s["state"] for v, s in states.items() if s["state"] != "END"}
                if loaded == {version: "AVAILABLE"}:
                    return
                await asyncio.sleep(0.1)

    def megabytes(self) -> float:
        return self.process.memory_info().rss / 1e6

    def peak_megabytes(self) -> float:
        """Since the last call."""
        files = Path("/proc", str(self.process.pid))
        kibibytes = int(re.findall(r"VmHWM:\s*(\d+)", (files / "status").read_text())[0])
        (files / "clear_refs").write_text("5")
        return kibibytes * 1024 / 1e6


def link(folder: Path, model: str, version: int, source: Path) -> None:
    (folder / model).mkdir(exist_ok=True)
    (folder / model / str(version)).symlink_to(source.resolve() / "1")


def request_body(source: Path, rows: int) -> bytes:
    samples = np.load(source / "rows.npz")
    inputs = {k: v[np.arange(rows) % len(v)].tolist() for k, v in samples.items()}
    return json.dumps({"inputs": inputs}).encode()


@asynccontextmanager
async def serve(
    command: list[str], models: Mapping[str, Path], *flags: str
) -> AsyncIterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        for name, source in models.items():
            link(Path(folder), name, 1, source)
        where = ["--host=127.0.0.1", f"--rest_api_port={port}", f"--grpc_socket_path={folder}/grpc"]
        arguments = [*command, *where, "--port=0", f"--model_repository={folder}", *flags]
        launched = time.perf_counter()
        process = psutil.Popen(arguments, stdout=log, stderr=subprocess.STDOUT)
        server = Server(process, port, Path(folder))
        try:
            while not server.start_seconds:
                if process.poll() is not None or time.perf_counter() > launched + 300:
                    log.seek(0)
                    sys.exit(f"{log.read()[-2000:]}\nThe server did not start.")
                await asyncio.sleep(0.02)
                with suppress(ConnectionError):
                    await server.send("/health/ready")
                    server.start_seconds = time.perf_counter() - launched
            yield server
        finally:
            for _, writer in server.idle:
                writer.close()
            process.kill()
            if (status := process.wait()) != -signal.SIGKILL and server.start_seconds:
                log.seek(0)
                print(f"{log.read()[-4000:]}\nThe server ended with {status!r}.", file=sys.stderr)


@asynccontextmanager
async def steady_load(
    server: Server, model: str, body: bytes, per_second: float, *, may_refuse: bool = False
) -> AsyncIterator[list[Reply]]:
    """Requests leave on schedule, answered or not. Those still open at the end are abandoned."""
    replies: list[Reply] = []
    waiting: set[asyncio.Task[None]] = set()

    async def call() -> None:
        replies.append(await server.predict(model, body, may_refuse=may_refuse))

    async def schedule() -> None:
        due = time.perf_counter()
        while True:
            waiting.add(task := group.create_task(call()))
            task.add_done_callback(waiting.discard)
            due += 1 / per_second
            await asyncio.sleep(max(due - time.perf_counter(), 0))

    async with asyncio.TaskGroup() as group:
        waiting.add(group.create_task(schedule()))
        yield replies
        for task in waiting:
            task.cancel()
