"""Ops that pass values along, check them or print them."""

import time
from typing import Any

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import SHARED, SIZES, State, Whole, rows_of
from engine.dtypes import STRING, Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import require
from engine.ir.dims import Shape
from engine.ir.facts import rank, shape_of_rank
from engine.ir.graph import Node
from engine.ir.op import Effect
from engine.ops.operands import check_rank
from engine.ops.registry import op
from engine.ops.rules.kinds import UNARY
from engine.ops.rules.padding import step_by_step_rows
from engine.ops.rules.pointers import moved_rows
from engine.ops.rules.rows import unary_rows
from engine.ops.rules.shapes import same_shape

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
        "XlaSharding",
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


def _print_rows(_node: Node, states: list[State], _: RowAnalysis) -> State:
    require(states[0] is not SIZES)
    return states[0]


@op("Print", shape=same_shape, rows=[_print_rows], sees_mixed=True)
def pass_through(value: Array, _data: list[Array]) -> Array:
    return value


def _assertion_rows(_node: Node, states: list[State], _: RowAnalysis) -> State:
    require(states[0] in (SHARED, Whole.ALL))  # a batch that fails is rerun in parts
    return SHARED


@op("Assert", effect=Effect.CHECKS, rows=[_assertion_rows], sees_mixed=True)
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


@op("CheckNumerics", "CheckNumericsV2", effect=Effect.CHECKS, like=UNARY)
def check_numerics(tensor: Array, *, message: str) -> Array:
    if not np.isfinite(tensor).all():
        raise InvalidInput(f"{message}: the tensor has NaN or infinite values.")
    return tensor


def _ensure_shape(node: Node) -> Shape | None:
    given, required = node.inputs[0].shape, dims.from_declared(node.attrs["shape"])
    if given is None or required is None or len(given) != len(required):
        return given if required is None else required
    return tuple(map(dims.same, given, required))


def _ensure_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    required = node.attrs["shape"]
    require(required is None or len(required) == rank(node.inputs[0]))
    require(required is None or required[rows_of(states).axis] is None)
    return rows_of(states)


@op("EnsureShape", effect=Effect.CHECKS, shape=_ensure_shape, rows=[_ensure_rows, moved_rows])
def ensure_shape(value: Array, *, shape: tuple[int | None, ...] | None) -> Array:
    if shape is not None and not fits(value.shape, shape):
        raise InvalidInput(f"Shape {value.shape} does not fit the expected {shape}.")
    return value


def fits(shape: tuple[object, ...], declared: tuple[int | None, ...]) -> bool:
    return len(shape) == len(declared) and all(
        wanted is None or size == wanted for size, wanted in zip(shape, declared, strict=True)
    )


def _check_shape(node: Node) -> Shape:
    return shape_of_rank(node.inputs[0], node.attrs["rank"])


@op("Check", schema="", shape=_check_shape, rows=[step_by_step_rows, unary_rows])
def check(tensor: Array, *, rank: int, subject: str) -> Array:
    """What an op of TensorFlow demands, and its core op does not. Known shapes remove it."""
    check_rank(tensor, rank, subject)
    return tensor


@op("Refuse", schema="")
def refuse(*_: Any, message: str) -> None:
    """Stands for a node whose attributes make no sense."""
    raise InvalidInput(message)
