"""Estimates what a packaged model takes beyond its weights and tables. A small one is mostly that.

The figures are fitted to the resident memory of real exports.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from engine.backends.cpu.backend import session_bytes
from engine.backends.litert import call
from engine.runtime.model import Model

Call = tuple[Callable[..., Any], tuple[Any, ...]]  # that makes a native object
_NODE_BYTES = 2600  # in Python, in our executor and in ONNX Runtime
_STRING_BYTES = 40  # of the Python object, in a constant of strings
_WORKER_BYTES = 16 << 20  # Python with LiteRT, in a process of its own
_PICKLE_COPIES = 2  # of strings and small constants, which a back end has too


def overhead_bytes(model: Model, nodes: int, calls: Sequence[Call], pickled_bytes: int) -> int:
    total = _NODE_BYTES * nodes + _PICKLE_COPIES * pickled_bytes
    total += _STRING_BYTES * sum(a.size for a in model.artifact.weights if a.dtype.hasobject)
    plans = (signature.plan for signature in model.signatures.values() if signature.plan)
    if any(step.backend == call.NAME for plan in plans for step in plan.steps):
        total += _WORKER_BYTES
    attributes: dict[int, Any] = {}
    for maker, arguments in calls:
        total += (session := session_bytes(maker, arguments))
        for attrs in () if session else (each for each in arguments if isinstance(each, dict)):
            attributes |= {id(each): each for each in attrs.values()}
    # Kernels keep some arrays as attributes, such as a tokeniser's vocabulary.
    tables = (table.packed.block for table in model.artifact.tables if table.packed)
    for counted in (*model.artifact.weights, *tables):
        attributes.pop(id(counted), None)
    return total + sum(each.nbytes for each in attributes.values() if isinstance(each, np.ndarray))
