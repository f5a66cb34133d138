"""Infers the shapes of a node's outputs, and the elements of those that hold sizes."""

from contextlib import suppress

import numpy as np

from engine.errors import NUMPY_REFUSALS
from engine.ir import dims
from engine.ir.decline import Attempt
from engine.ir.facts import holds_sizes, static_shape
from engine.ir.graph import Node


def infer(node: Node) -> None:
    """An op may lack either rule."""
    if prepare := node.definition.prepare:
        prepare(node)
    if shapes_of := node.definition.shape:
        with Attempt():
            found = shapes_of(node)
            listed = found if isinstance(found, list) else [found]
            for tensor, shape in zip(node.outputs, listed, strict=False):
                if shape is not None and not any(type(d) is int and d < 0 for d in shape):
                    tensor.shape = tuple(d if type(d) is int else dims.as_size(d) for d in shape)
    if (values_of := node.definition.value) and any(map(holds_sizes, node.outputs)):
        # Such a rule computes with NumPy, which rejects the operands that the kernel would.
        with Attempt(), suppress(*NUMPY_REFUSALS):
            made = values_of(node)
            listed = made if isinstance(made, list) else [made]
            for tensor, items in zip(node.outputs, listed, strict=True):
                if items is not None and holds_sizes(tensor):
                    tensor.symbolic_value = np.array(items, object).reshape(static_shape(tensor))
