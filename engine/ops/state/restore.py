"""Ops that read a bundle's own files."""

import os

from engine import dtypes as dtype_names
from engine.dtypes import Array, DType
from engine.errors import LoadError
from engine.ops.context import Context
from engine.ops.registry import op
from engine.ops.rules.shapes import one_string_shape
from engine.ops.state.checkpoint import Checkpoint


@op("RestoreV2")
def restore(
    prefix: Array, names: Array, slices: Array, *, dtypes: tuple[DType, ...], context: Context
) -> list[Array]:
    checkpoint = context.resource(("checkpoint", prefix.item()), lambda: _open(prefix, context))
    whole = {name: checkpoint.read(name) for name in dict.fromkeys(names.tolist())}
    for name, dtype in zip(names.tolist(), dtypes, strict=True):
        if whole[name].dtype != dtype:
            raise LoadError(
                f"The checkpoint in {context.directory} holds {name!r} as "
                f"{dtype_names.name(whole[name].dtype)}, but the graph expects "
                f"{dtype_names.name(dtype)}.",
                "INVALID_ARGUMENT",
            )
    return [_cut(whole[name], spec) for name, spec in zip(names, slices, strict=True)]


def _open(prefix: Array, context: Context) -> Checkpoint:
    """The files lie beside the prefix, so its folder is what must be inside the model's."""
    path = context.confined(prefix.item())
    context.confined(os.fsencode(path.parent))
    return Checkpoint(path)


def _cut(tensor: Array, spec: bytes) -> Array:
    """Apply a spec such as `10 4 0,5:-`: the whole shape, then `start,length` or `-` by axis."""
    if not spec:
        return tensor
    *shape, extents = spec.split()
    if tuple(map(int, shape)) != tensor.shape:
        raise LoadError(f"The checkpoint has shape {tensor.shape} for the slice {spec.decode()}.")
    where = []
    for extent in extents.split(b":") if shape else []:
        start, length = (0, None) if extent == b"-" else map(int, extent.split(b","))
        where.append(slice(start, None if length is None else start + length))
    return tensor[(*where, ...)].copy()


@op("ReadFile", shape=one_string_shape)
def read_file(filename: Array, *, context: Context) -> bytes:
    return context.read_file(filename.item())
