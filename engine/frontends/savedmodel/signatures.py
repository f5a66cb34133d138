"""Which graph tensors a signature feeds and fetches."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from engine.dtypes import is_quantised
from engine.protos import Message
from engine.protos.tensors import declared_shape

_SPARSE_SPEC, _RAGGED_SPEC = 1, 3


@dataclass(frozen=True)
class Endpoint:
    tensor_name: str
    shape: tuple[int | None, ...] | None


def endpoints(infos: Mapping[str, Message]) -> dict[str, Endpoint]:
    """A sparse or ragged tensor appears as its components, keyed `alias/component`."""
    return dict(item for alias in sorted(infos) for item in _components(alias, infos[alias]))


def _components(alias: str, info: Message) -> Iterator[tuple[str, Endpoint]]:
    shape = declared_shape(info.tensor_shape)
    if info.HasField("coo_sparse"):
        sparse, rank = info.coo_sparse, None if shape is None else len(shape)
        yield f"{alias}/indices", Endpoint(sparse.indices_tensor_name, (None, rank))
        yield f"{alias}/values", Endpoint(sparse.values_tensor_name, (None,))
        yield f"{alias}/dense_shape", Endpoint(sparse.dense_shape_tensor_name, (rank,))
    elif info.HasField("composite_tensor"):
        parts = info.composite_tensor.components
        names = {
            _SPARSE_SPEC: ["indices", "values", "dense_shape"],
            _RAGGED_SPEC: ["values", *(f"row_splits_{i}" for i in range(len(parts) - 1))],
        }.get(info.composite_tensor.type_spec.type_spec_class, list(map(str, range(len(parts)))))
        for name, part in zip(names, parts, strict=True):
            yield from _components(f"{alias}/{name}", part)
    else:
        yield alias, Endpoint(info.name, shape)


def quantised_outputs(definition: Message) -> dict[str, int]:
    outputs = definition.outputs
    return {alias: outputs[alias].dtype for alias in outputs if is_quantised(outputs[alias].dtype)}
