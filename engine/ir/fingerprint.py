"""Tells when two graphs compute the same, whatever their nodes are called."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from engine.dtypes import STRING
from engine.ir.graph import Graph, Node, Tensor

_COMPARED_BY_VALUE = 1 << 16  # elements; the importer decodes each constant once


def fingerprint(graph: Graph) -> Hashable:
    """Equal for equal graphs of one model, for as long as both exist."""
    numbers: dict[Tensor, int] = {}

    def reference(tensor: Tensor) -> Hashable:
        return _value(tensor.value) if tensor.is_constant else numbers[tensor]

    def define(tensors: tuple[Tensor, ...]) -> Hashable:
        numbers.update({tensor: len(numbers) + i for i, tensor in enumerate(tensors)})
        return tuple(tensor.dtype for tensor in tensors)

    def describe(node: Node) -> Hashable:
        attrs = tuple((name, _value(value)) for name, value in node.attrs.items())
        name = node.name if node.definition.is_known_by_name else ""
        inputs = tuple(map(reference, node.inputs))
        return node.op, name, node.serves, attrs, inputs, define(node.outputs)

    inputs = define(tuple(graph.inputs))
    return inputs, tuple(map(describe, graph.nodes)), tuple(map(reference, graph.outputs))


def _value(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        if value.size > _COMPARED_BY_VALUE:
            return id(value)
        content = tuple(value.flat) if value.dtype == STRING else value.tobytes()
        return value.dtype, value.shape, content
    if isinstance(value, tuple):
        return tuple(map(_value, value))
    return fingerprint(value) if isinstance(value, Graph) else value
