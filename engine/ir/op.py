"""An op: its kernel, and all that can be told of it before it runs."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from engine.ir.dims import Shape

Attrs: TypeAlias = Mapping[str, Any]
Runner: TypeAlias = Callable[..., Sequence[Any]]  # flat inputs by position -> flat outputs
# Each rule takes a Node first.
# What holds whenever the op succeeds: one shape, or a list with one for each output.
ShapeRule: TypeAlias = Callable[[Any], Shape | list[Shape | None] | None]
# The elements of a small integer or boolean output, as Dims: one array, or a list with an
# array or None for each output.
ValueRule: TypeAlias = Callable[[Any], Any]
# Gets the node, its inputs' states and the analysis. No state is Mixed, and some are not SHARED.
# Returns the state of every output, or a list of them. Declines unless rows stay apart.
RowRule: TypeAlias = Callable[[Any, list[Any], Any], Any]


class Effect(enum.Flag):
    """What an op does besides computing outputs from inputs."""

    NONE = 0
    CHECKS = enum.auto()  # exists to raise an error, so it runs even if its outputs are unused
    RANDOM = enum.auto()  # differs from call to call
    READS = enum.auto()  # reads the model's resources given as inputs
    WRITES = enum.auto()  # changes them
    SCRATCH = enum.auto()  # makes, reads or changes a resource that lives for one call


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    kernel: Callable[..., Any] | None = None  # None: we lack it
    effect: Effect = Effect.NONE
    shape: ShapeRule | None = None
    value: ValueRule | None = None
    rows: Sequence[RowRule] = ()  # each is a proof, so any that holds will do
    sees_mixed: bool = False  # its row rules take Mixed inputs: some do not reach the answer
    schema: str = ""  # the op of TensorFlow whose inputs, outputs and attributes it has
    is_known_by_name: bool = False  # two nodes that differ only in name are two resources
    # Gets each node at the load, and reads the model that it holds. An error fails the load.
    prepare: Callable[[Any], object] | None = None
