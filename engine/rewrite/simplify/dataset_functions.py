"""Tells a dataset's functions the shapes of their elements, and the constants that they capture."""

from collections.abc import Callable, Sequence

from engine.dtypes import is_opaque
from engine.ir import dims
from engine.ir.graph import Graph, Node, Tensor, make_input
from engine.ops.schemas import schema_of
from engine.rewrite.builder import Builder, Environment

_CONSUMERS = ("DatasetToSingleElement", "ReduceDataset")
_Specialise = Callable[[Graph, Sequence[Tensor], Environment], Graph]


def specialise_functions(node: Node, builder: Builder, specialise: _Specialise) -> Sequence[Tensor]:
    """A function's parameters are any state, then an element, then what it captures."""
    schema = schema_of(node.op)
    assert schema is not None
    given, attrs, inputs = iter(node.inputs), dict(node.attrs), []
    for arg in schema.inputs:
        tensors = [next(given) for _ in range(arg.count(node.attrs))]
        if arg.name.endswith("other_arguments"):
            name = arg.name.removesuffix("other_arguments").rstrip("_")
            name = name or ("f" if "f" in attrs else "predicate")
            parameters = _parameters(node, name, tensors)
            attrs[name] = specialise(attrs[name], parameters, builder.environment)
            tensors = [tensor for tensor in tensors if not tensor.is_constant]
            attrs[arg.type_list_attr] = tuple(tensor.dtype for tensor in tensors)
        inputs += tensors
    return builder.add(node.op, inputs, attrs, node.dtypes)


def _parameters(node: Node, function: str, captured: list[Tensor]) -> list[Tensor]:
    inputs = node.attrs[function].inputs
    own = [make_input(t.node.name, t.dtype) for t in inputs[: len(inputs) - len(captured)]]
    if function in ("f", "predicate", "key_func"):
        declared = _element_shapes(node.inputs[0])
        for tensor, shape in zip(own[len(own) - len(declared) :], declared, strict=True):
            tensor.shape = None if is_opaque(tensor.dtype) else dims.from_declared(shape)
    return own + [
        t if t.is_constant else make_input(t.node.name, t.dtype, t.shape) for t in captured
    ]


def _element_shapes(dataset: Tensor) -> Sequence[tuple[int | None, ...] | None]:
    """The kernels hold each element to these."""
    if dataset.is_constant:
        return dataset.value.item().shapes
    is_source = "Dataset" in dataset.node.op and dataset.node.op not in _CONSUMERS
    return dataset.node.attrs.get("output_shapes", ()) if is_source else ()
