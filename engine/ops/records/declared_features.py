"""What the nodes that parse tf.Examples ask for."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, takewhile
from typing import NamedTuple

from engine.dtypes import DType
from engine.ir.graph import Node
from engine.ops.text.tensors import as_bytes


class Feature(NamedTuple):
    key: bytes
    dtype: DType
    usual_length: int


def declared_features(nodes: Iterable[Node]) -> Iterator[Feature]:
    """Those of Examples, and of SequenceExamples' contexts, whose keys are constants."""
    for node in nodes:
        if node.op.startswith("Parse") and "Example" in node.op:
            yield from _features(node)


def _features(node: Node) -> Iterator[Feature]:
    attrs, is_context = node.attrs, "Sequence" in node.op
    prefix = "context_" if is_context else ""
    keys: Iterable[bytes]
    if f"{prefix}dense_keys" in attrs:
        keys = map(as_bytes, attrs[f"{prefix}sparse_keys"] + attrs[f"{prefix}dense_keys"])
    else:  # after the records and one more input; the features' own keys come first
        given = takewhile(lambda tensor: tensor.is_constant, node.inputs[2:])
        keys = chain.from_iterable(tensor.value.flat for tensor in given)
    sparse, dense = (
        attrs[f"{prefix}sparse_types"],
        attrs["Tcontext_dense" if is_context else "Tdense"],
    )
    ragged = attrs.get(f"{prefix}ragged_value_types", ())
    shapes = attrs[f"{prefix}dense_shapes"]
    lengths = [1] * len(sparse) + [
        math.prod(2 if n is None else n for n in s or ()) for s in shapes
    ]
    yield from map(Feature, keys, sparse + dense + ragged, lengths + [2] * len(ragged))
