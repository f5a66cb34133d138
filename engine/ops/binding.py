"""Prepares a node's kernel to be called."""

import logging
from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from engine.dtypes import is_opaque
from engine.errors import NUMPY_REFUSALS, EngineError, InvalidInput, ResourceExhausted
from engine.ir.graph import Node
from engine.ir.op import Attrs, Runner
from engine.ops.context import Context
from engine.ops.registry import keywords
from engine.ops.schemas import Schema, schema_of

log = logging.getLogger(__name__)


class Watcher(NamedTuple):
    """Is shown the inputs of some ops, in a model that is loaded while it is set."""

    ops: Collection[str]
    see: Callable[[str, Sequence[Any]], None]


watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def watcher_of(node: Node) -> Watcher | None:
    return found if (found := watcher.get()) and node.op in found.ops else None


def _input_groups(schema: Schema | None, attrs: Attrs) -> list[int | slice] | None:
    if schema is None or not any(arg.is_list for arg in schema.inputs):
        return None
    groups: list[int | slice] = []
    start = 0
    for arg in schema.inputs:
        groups.append(slice(start, start + arg.count(attrs)) if arg.is_list else start)
        start += arg.count(attrs)
    return groups


def bind(node: Node, context: Context | None = None) -> Runner:
    """Settle everything about a kernel call that does not depend on its inputs."""
    function, schema = node.definition.kernel, schema_of(node.definition.schema)
    assert function
    offered = {**node.attrs, "context": context, "node_name": node.name}
    settings = {name: offered[name] for name in keywords(function) if name in offered}
    groups = _input_groups(schema, node.attrs)
    single = len(node.outputs) == 1 and not (schema and any(a.is_list for a in schema.outputs))
    targets = [None if is_opaque(dtype) else dtype for dtype in node.dtypes]
    where = node.place

    def run(*inputs: Any) -> Sequence[Any]:
        try:
            if groups is None:
                result = function(*inputs, **settings)
            else:
                flat = list(inputs)
                result = function(*[flat[group] for group in groups], **settings)
            if single:
                return (result if targets[0] is None else np.asarray(result, targets[0]),)
            return [
                value if dtype is None else np.asarray(value, dtype)
                for value, dtype in zip(result if targets else (), targets, strict=True)
            ]
        except EngineError as error:
            if not hasattr(error, "__notes__"):  # only the innermost node of a loop is named
                error.add_note(where)
                error.args = (f"{error} ({where})",)
            raise
        except MemoryError as error:
            raise ResourceExhausted(f"Out of memory: {error} ({where})") from error
        except NUMPY_REFUSALS as error:
            raise InvalidInput(f"{str(error).strip()} ({where})") from error
        except Exception as error:
            log.exception("The kernel of %s failed", where)
            raise EngineError(
                f"Internal error ({type(error).__name__}); the server's log has details. ({where})"
            ) from error

    if not (watching := watcher_of(node)):
        return run

    def watched(*inputs: Any) -> Sequence[Any]:
        watching.see(node.op, inputs)
        return run(*inputs)

    return watched
