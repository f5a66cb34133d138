"""Completes a TF1 Hub module, which leaves restoring and initialising to the library that loads it.

It has a graph for each set of tags, with collections of variables and of table initialisers, and a
checkpoint by the variables' names. It has no saver and no main op.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from engine import dtypes
from engine.errors import LoadError
from engine.protos import Message, message_class

_SCOPE = "savedserve_hub"
_STRING = dtypes.to_enum(dtypes.STRING)
_VariableDef = message_class("tensorflow.VariableDef")


def is_module(directory: Path) -> bool:
    return (directory / "tfhub_module.pb").exists()


def complete(meta_graph: Message, assets: Mapping[str, Path]) -> None:
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    for name, path in assets.items():  # a signature may read an asset, or return its path
        _set_strings(_node_of(nodes, name), os.fsencode(path))
    if not meta_graph.saver_def.restore_op_name:
        _add_saver(meta_graph, nodes)
    collections, signatures = meta_graph.collection_def, meta_graph.signature_def
    if "table_initializer" in collections and "saved_model_main_op" not in collections:
        main = _group(meta_graph, "tables", collections["table_initializer"].node_list.value)
        collections["saved_model_main_op"].node_list.value.append(main)
    for signature in signatures.values():
        signature.method_name = signature.method_name or "tensorflow/serving/predict"
    if "default" in signatures and "serving_default" not in signatures:
        signatures["serving_default"].MergeFromString(signatures["default"].SerializeToString())


def _node_of(nodes: Mapping[str, Message], tensor: str) -> Message:
    if (name := tensor.partition(":")[0]) not in nodes:
        raise LoadError(f"its graph has no node {name!r}")
    return nodes[name]


def _add_saver(meta_graph: Message, nodes: Mapping[str, Message]) -> None:
    if "variables" not in meta_graph.collection_def:
        return
    variables = list(
        map(_VariableDef.FromString, meta_graph.collection_def["variables"].bytes_list.value)
    )
    handles = [_node_of(nodes, variable.variable_name) for variable in variables]
    slices = [variable.save_slice_info_def for variable in variables]
    keys = [part.full_name or handle.name for part, handle in zip(slices, handles, strict=True)]
    operands: dict[str, bytes | list[bytes]] = {
        "prefix": b"",
        "keys": [key.encode() for key in keys],
        "slices": list(map(_spec, slices)),
    }
    for name, value in operands.items():
        _set_strings(_add(meta_graph, name, "Const"), value)
    restore = _add(meta_graph, "restore", "RestoreV2", *(f"{_SCOPE}/{name}" for name in operands))
    assignments = []
    for index, handle in enumerate(handles):
        restore.attr["dtypes"].list.type.append(dtype := handle.attr["dtype"].type)
        op, attr = ("AssignVariableOp", "dtype") if handle.op == "VarHandleOp" else ("Assign", "T")
        assign = _add(meta_graph, f"assign_{index}", op, handle.name, f"{restore.name}:{index}")
        assign.attr[attr].type = dtype
        assignments.append(assign.name)
    meta_graph.saver_def.filename_tensor_name = f"{_SCOPE}/prefix:0"
    meta_graph.saver_def.restore_op_name = _group(meta_graph, "variables", assignments)


def _spec(part: Message) -> bytes:
    """How RestoreV2 names the part of a tensor that a partitioned variable holds."""
    extents = (
        f"{start},{size}" for start, size in zip(part.var_offset, part.var_shape, strict=False)
    )
    return " ".join([*map(str, part.full_shape), ":".join(extents)]).encode()


def _add(meta_graph: Message, name: str, op: str, *inputs: str) -> Message:
    return meta_graph.graph_def.node.add(name=f"{_SCOPE}/{name}", op=op, input=inputs)


def _group(meta_graph: Message, name: str, targets: Sequence[str]) -> str:
    return _add(meta_graph, name, "NoOp", *(f"^{each.partition(':')[0]}" for each in targets)).name


def _set_strings(constant: Message, value: bytes | list[bytes]) -> None:
    tensor = constant.attr["value"].tensor
    tensor.Clear()
    constant.attr["dtype"].type = tensor.dtype = _STRING
    tensor.string_val.extend([value] if isinstance(value, bytes) else value)
    if isinstance(value, list):
        tensor.tensor_shape.dim.add(size=len(value))
