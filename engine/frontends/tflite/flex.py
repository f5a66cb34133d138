"""Reads the ops of TensorFlow's in a model: Flex ops, and the custom ones that parse Examples."""

from collections.abc import Sequence
from typing import Any

from flatbuffers import flexbuffers

from engine.frontends.savedmodel.core_ops import kernel_for, library_op, missing_op
from engine.frontends.tflite.model import Damaged, Operator, Subgraph
from engine.frontends.tflite.signatures import FLEXBUFFER_FAULTS
from engine.ir.graph import Node, Tensor
from engine.ir.op import Effect
from engine.ops.schemas import Schema, schema_of
from engine.protos import message_class

_PARSERS = ("ParseExample", "ParseExampleV2")
_NodeDef = message_class("tensorflow.NodeDef")


def is_flex(operator: Operator) -> bool:
    return operator.is_custom and (operator.op.startswith("Flex") or operator.op in _PARSERS)


def has_kernel(subgraph: Subgraph, operator: Operator) -> bool:
    """Whether it is an op of ours that only computes plain tensors from plain tensors."""
    name = operator.op.removeprefix("Flex")
    schema, op = schema_of(name), kernel_for(name)
    if not (schema and op and op.effect is Effect.NONE):
        return False
    tensors = [subgraph.tensors[index] for index in (*operator.inputs, *operator.outputs)]
    return not any("func" in kind for kind in schema.attr_types.values()) and all(
        tensor.is_plain for tensor in tensors
    )


def flex_node(subgraph: Subgraph, operator: Operator, inputs: Sequence[Tensor]) -> Node:
    name, place = operator.op.removeprefix("Flex"), subgraph.place(operator)
    schema = schema_of(name)
    assert schema
    try:
        options = flexbuffers.GetRoot(bytes(operator.custom_options))
        if options.IsMap and name in _PARSERS:
            attrs = _parser_attrs(subgraph, operator, options.AsMap, schema)
        else:
            stored = _NodeDef.FromString(bytes(options.AsVector[1].AsStringBytes))
            attrs = schema.decode_attrs(stored.attr)
    except FLEXBUFFER_FAULTS as error:
        raise Damaged(f"the attributes of {place} cannot be read ({error!r})") from error
    counts = [sum(arg.count(attrs) for arg in args) for args in (schema.inputs, schema.outputs)]
    if counts != [len(inputs), len(operator.outputs)]:
        raise Damaged(f"{place} has the wrong number of inputs or outputs")
    given, dtypes = (
        [dtype for arg in args for dtype in arg.dtypes(attrs)]
        for args in (schema.inputs, schema.outputs)
    )
    indices = (*operator.inputs, *operator.outputs)
    if given + dtypes != [subgraph.tensors[index].dtype for index in indices]:
        raise Damaged(f"the attributes of {place} do not fit its tensors")
    definition = library_op(name) or missing_op(name, is_stateful=False)
    return Node(definition, subgraph.name_of(operator), inputs, attrs, dtypes, source=name)


def _parser_attrs(
    subgraph: Subgraph, operator: Operator, options: Any, schema: Schema
) -> dict[str, Any]:
    """As a custom op it keeps only its counts. The rest follows from its outputs."""
    is_second = "num_sparse" in schema.attr_types
    sparse = options["num_sparse" if is_second else "Nsparse"].AsInt
    dense = len(operator.inputs) - 5 if is_second else options["Ndense"].AsInt
    outputs = [subgraph.tensors[index] for index in operator.outputs]
    tensors, ragged = outputs[3 * sparse :][:dense], outputs[3 * sparse + dense :]
    # The second version also takes one Example, without a batch axis.
    batch_axes = int(subgraph.tensors[operator.inputs[0]].declared != ())
    attrs = {
        "num_sparse": sparse,
        "Nsparse": sparse,
        "Ndense": dense,
        "sparse_types": tuple(tensor.dtype for tensor in outputs[sparse : 2 * sparse]),
        "Tdense": tuple(tensor.dtype for tensor in tensors),
        "dense_shapes": tuple((tensor.declared or ())[batch_axes:] for tensor in tensors),
        "ragged_value_types": tuple(tensor.dtype for tensor in ragged[: len(ragged) // 2]),
        "ragged_split_types": tuple(tensor.dtype for tensor in ragged[len(ragged) // 2 :]),
    }
    return {name: attrs[name] for name in schema.attr_types}
