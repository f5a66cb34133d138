"""Defines ops, and finds them by name.

A kernel is a plain function. It takes the op's inputs by position, a list input as one Python
list, then whichever attributes it needs as keyword-only parameters. It may also ask for `context`
(the model's resources and files) and `node_name`.

It returns its output, or a flat sequence if the op has several or a list of them, or None if it
has none. Outputs are converted to the op's dtypes. Inputs are shared and must not be changed.
"""

import inspect
import pkgutil
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from engine.ir.op import Effect, Op, RowRule, ShapeRule, ValueRule

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])
OPS: dict[str, Op] = {}  # of the families that have been imported


class Rules(NamedTuple):
    """What ops of one kind have in common."""

    shape: ShapeRule | None = None
    rows: Sequence[RowRule] = ()


def op(
    *names: str,
    effect: Effect = Effect.NONE,
    like: Rules = Rules(),  # noqa: B008 (immutable)
    shape: ShapeRule | None = None,
    value: ValueRule | None = None,
    rows: Sequence[RowRule] = (),
    sees_mixed: bool = False,
    schema: str | None = None,
    prepare: Callable[[Any], object] | None = None,
) -> Callable[[_Kernel], _Kernel]:
    """`schema` names the op of TensorFlow that has the same arguments, if it is not the one of
    this name. It is empty for an op of our own."""

    def register(kernel: _Kernel) -> _Kernel:
        for name in names:
            if name in OPS:
                raise ValueError(f"{name} is defined twice")
            OPS[name] = Op(
                name,
                kernel,
                effect,
                shape or like.shape,
                value,
                (*like.rows, *rows),
                sees_mixed,
                name if schema is None else schema,
                "node_name" in keywords(kernel),
                prepare=prepare,
            )
        return kernel

    return register


@cache
def keywords(kernel: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(kernel).parameters.values()
    return [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]


def _modules() -> Iterator[str]:
    """Most models need the first few families alone, and are spared importing the others."""
    root = Path(__file__).parent
    families = [found.name for found in pkgutil.iter_modules([str(root)]) if found.ispkg]
    families.sort(key=lambda family: family in ("cudnn", "datasets", "forests"))  # the rarest
    for family in dict.fromkeys(["core", "state", "control", "lists", *families]):
        for module in pkgutil.iter_modules([str(root / family)]):
            yield f"{__package__}.{family}.{module.name}"


_unread, _reading = deque(_modules()), threading.Lock()


def find_op(name: str) -> Op | None:
    if name not in OPS:
        with _reading:
            while name not in OPS and _unread:
                import_module(_unread[0])
                _unread.popleft()
    return OPS.get(name)


def get_op(name: str) -> Op:
    return find_op(name) or OPS[name]


def all_ops() -> dict[str, Op]:
    find_op("")
    return OPS
