"""Ops that pass values along, check them or print them."""

import time
from typing import Any

import numpy as np

from engine.dtypes import STRING, Array
from engine.errors import InvalidInput
from engine.ops.registry import Effect, op

# The importer leaves these out, and connects their consumers to their inputs.
IDENTITIES = frozenset(
    {
        "DebugGradientIdentity",
        "DeepCopy",
        "GuaranteeConst",
        "Identity",
        "PlaceholderWithDefault",
        "PreventGradient",
        "RefIdentity",
        "Snapshot",
        "StopGradient",
    }
)


@op(*IDENTITIES, "IdentityN")
def identity(value: Any) -> Any:
    return value


@op("Copy", "CopyHost", "DebugIdentity", "DebugIdentityV2", "DebugIdentityV3")
def unwatched(value: Any) -> Any:
    """These may name a file or an address to send the value to. Nothing is sent."""
    return value


@op("Timestamp", effect=Effect.RANDOM)
def timestamp() -> float:
    return time.time()


@op("Const")
def const(*, value: Any) -> Any:
    return value


@op("Placeholder", "PlaceholderV2")
def unfed_placeholder() -> Array:
    raise InvalidInput("The graph needs a value that the signature does not feed.")


@op("NoOp", "PrintV2")
def nothing(*_: Array) -> None:
    """A bundle may not write to our logs or to files."""


@op("Print")
def pass_through(value: Array, _data: list[Array]) -> Array:
    return value


@op("Assert", effect=Effect.CHECKS)
def assert_true(condition: Array, data: list[Array], *, summarize: int) -> None:
    if condition.ndim:
        raise InvalidInput(f"The condition must be a scalar, but has shape {condition.shape}.")
    if not condition:
        details = " ".join(f"[{_summary(item, summarize)}]" for item in data)
        raise InvalidInput(f"Assertion failed: {details}")


def _summary(tensor: Array, count: int) -> str:
    shown = tensor.ravel()[: count if count >= 0 else None].tolist()
    if tensor.dtype == STRING:
        shown = [item.decode(errors="replace") for item in shown]
    return " ".join(map(str, shown)) + ("..." if len(shown) < tensor.size else "")


@op("CheckNumerics", "CheckNumericsV2", effect=Effect.CHECKS)
def check_numerics(tensor: Array, *, message: str) -> Array:
    if not np.isfinite(tensor).all():
        raise InvalidInput(f"{message}: the tensor has NaN or infinite values.")
    return tensor


@op("EnsureShape", effect=Effect.CHECKS)
def ensure_shape(value: Array, *, shape: tuple[int | None, ...] | None) -> Array:
    if shape is not None and not fits(value.shape, shape):
        raise InvalidInput(f"Shape {value.shape} does not fit the expected {shape}.")
    return value


def fits(shape: tuple[object, ...], declared: tuple[int | None, ...]) -> bool:
    return len(shape) == len(declared) and all(
        wanted is None or size == wanted for size, wanted in zip(shape, declared, strict=True)
    )
