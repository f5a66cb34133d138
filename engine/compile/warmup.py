"""Runs a model once on made-up inputs, so that the first request pays for no set-up."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from engine import limits
from engine.dtypes import STRING, is_opaque
from engine.errors import DeadlineExceeded, InvalidInput, LoadError, Unimplemented
from engine.ops.context import is_rehearsal
from engine.runtime.model import Model
from engine.runtime.signature import Signature, Tensors

_MAX_SECONDS = 5.0
_MAX_ELEMENTS = 1 << 26


def example_inputs(signature: Signature, rows: int = 1, length: int = 1) -> Tensors:
    """Zeros and empty strings. Unknown sizes are `rows` on the first axis, else `length`."""
    inputs = {}
    for alias, spec in signature.inputs.items():
        declared = (None,) if spec.shape is None else spec.shape
        shape = [(length if i else rows) if n is None else n for i, n in enumerate(declared)]
        if is_opaque(spec.dtype) or math.prod(shape) > _MAX_ELEMENTS:
            raise InvalidInput(f"No example can be made for input {alias!r}.")
        inputs[alias] = np.full(shape, b"" if spec.dtype == STRING else 0, spec.dtype)
    return inputs


@contextmanager
def rehearsal(seconds: float = _MAX_SECONDS) -> Iterator[None]:
    """For calls on made-up inputs: a loop may never end on what nobody meant it for."""
    deadline, flag = limits.deadline.set(time.monotonic() + seconds), is_rehearsal.set(True)
    try:
        yield
    finally:
        limits.deadline.reset(deadline)
        is_rehearsal.reset(flag)


def warm_up(model: Model) -> None:
    """A model may reject made-up inputs, and one that keeps state is left alone."""
    for signature in {id(each.execute): each for each in model.signatures.values()}.values():
        if signature.stateful:
            continue
        try:
            with rehearsal(), suppress(InvalidInput, DeadlineExceeded):
                signature.run(example_inputs(signature))
        except Unimplemented as error:
            raise LoadError(f"{model.directory} cannot be served: {error}", error.code) from error
