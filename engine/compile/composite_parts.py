"""Which of a signature's tensors are the parts of a sparse or ragged one."""

import re
from collections.abc import Iterator, Mapping
from itertools import count, takewhile
from typing import Literal, NamedTuple

from engine.runtime.signature import TensorSpec

Role = Literal["indices", "values", "dense_shape", "row_splits"]
_NAMED_ROLE = re.compile(r"(.*?)[/_]?(indices|values|(?:dense_)?shape|(?:row_)?splits(?:_\d+)?)")


class Part(NamedTuple):
    whole: str
    kind: Literal["sparse", "ragged"]
    role: Role
    is_declared: bool  # by the signature; otherwise only names and shapes suggest it


def parts_of(specs: Mapping[str, TensorSpec]) -> dict[str, Part]:
    parts = {}
    for whole, members in (*_numbered(specs), *_named(specs)):
        if kind := _kind(members, specs):
            for alias, role in members.items():
                parts[alias] = Part(whole, kind, role, alias.startswith(f"{whole}/"))
    return parts


def _named(specs: Mapping[str, TensorSpec]) -> Iterator[tuple[str, dict[str, Role]]]:
    """`x/indices`, as declared parts are keyed, or `x_indices`, as authors name their own."""
    groups: dict[str, dict[str, Role]] = {}
    for alias in specs:
        if match := _NAMED_ROLE.fullmatch(alias):
            roles: tuple[Role, ...] = "indices", "values", "dense_shape", "row_splits"
            role = next(each for each in roles if each.rpartition("_")[2] in match[2])
            groups.setdefault(match[1], {})[alias] = role
    yield from groups.items()


def _numbered(specs: Mapping[str, TensorSpec]) -> Iterator[tuple[str, dict[str, Role]]]:
    """TensorFlow 2 exports a composite input `x` as the plain inputs `x`, `x_1` and `x_2`."""
    for alias, spec in specs.items():
        rest = list(takewhile(specs.__contains__, (f"{alias}_{i}" for i in count(1))))
        if len(rest) == 2 and spec.shape and specs[rest[1]].shape == spec.shape[1:] != (None,):
            yield alias, {alias: "indices", rest[0]: "values", rest[1]: "dense_shape"}
        elif rest:
            yield alias, {alias: "values", **dict.fromkeys(rest, "row_splits")}


def _kind(
    members: Mapping[str, Role], specs: Mapping[str, TensorSpec]
) -> Literal["sparse", "ragged"] | None:
    for alias, role in members.items():
        dtype, shape = specs[alias].dtype, specs[alias].shape
        has_rank = shape is None or len(shape) == (2 if role == "indices" else 1)
        if role != "values" and not (dtype.kind == "i" and has_rank):
            return None
    roles = set(members.values())
    if roles == {"indices", "values", "dense_shape"}:
        return "sparse"
    return "ragged" if roles == {"values", "row_splits"} else None
