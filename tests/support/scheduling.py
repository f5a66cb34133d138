"""A stand-in signature that records the batches it is given, and ways to call it."""

import asyncio
import threading
from contextlib import asynccontextmanager
from functools import wraps

import numpy as np

from engine import InvalidInput, Signature, TensorSpec

SPEC = TensorSpec(np.dtype("float32"), (None, None))


class Doubler:
    """Rejects negative numbers, and waits for `gate` before each batch."""

    def __init__(self):
        self.batches, self.threads = [], []
        self.gate, self.entered = threading.Event(), threading.Event()
        self.gate.set()

    def __call__(self, inputs, *_):
        (x,) = inputs
        self.batches.append(x[:, 0].tolist())
        self.threads.append(threading.current_thread())
        self.entered.set()
        assert self.gate.wait(30)
        if (x < 0).any():
            raise InvalidInput("negative")
        return [2 * x]


def signature(execute, reason=None, bounded=False):
    return Signature(
        name="double",
        method_name="",
        inputs={"x": SPEC},
        outputs={"y": SPEC},
        defaults={},
        stateful=False,
        unbatchable_reason=reason,
        has_row_outputs=True,
        cost_follows_shapes=bounded,
        plan=None,
        execute=execute,
    )


def on_loop(test):
    @wraps(test)
    def run(*arguments, **keywords):
        asyncio.run(test(*arguments, **keywords))

    return run


def send(scheduler, *rows, width=1, **options):
    x = np.float32(rows)[:, None].repeat(width, axis=1)
    return asyncio.ensure_future(scheduler.run({"x": x}, **options))


@asynccontextmanager
async def busy(scheduler, model, rows=1):
    """The pool's only worker is held inside a batch, so that what is sent queues."""
    await send(scheduler, *[0] * rows)
    model.gate.clear()
    model.entered.clear()
    held = send(scheduler, *[0] * rows)
    await asyncio.to_thread(model.entered.wait)
    model.batches.clear()
    try:
        yield
        await asyncio.sleep(0)
    finally:
        model.gate.set()
        await held


async def answers(requests):
    outcomes = await asyncio.gather(*requests, return_exceptions=True)
    return [o["y"][:, 0].tolist() if isinstance(o, dict) else type(o) for o in outcomes]
