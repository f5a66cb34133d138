"""Opens a build of the kernels, and checks what is passed to it against its own declarations."""

import ctypes
import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any

log = logging.getLogger(__name__)
BUILDS = ("avx512", "avx2")  # the fastest first
DOMAIN = "savedserve"
Settings = Mapping[str, Any]  # by the fields of kernels/interface.h: integers, or Settings
_Fields = dict[str, "_Fields | None"]
_TYPEDEF = re.compile(r"typedef (\w+) (?:{(.*?)} )?([\w, ]+);")


@dataclass(frozen=True, eq=False)
class Library:
    name: str
    path: str
    lanes: int  # floats in a vector
    enums: Mapping[str, Mapping[str, int]]
    structs: Mapping[str, _Fields]

    @property
    def panel(self) -> int:
        """The columns of weights that are stored together, as in product.h."""
        return self.lanes * self.lanes // 4

    def code(self, enum: str, name: str) -> int:
        """`HardSigmoid` stands for `HARD_SIGMOID`."""
        return self.enums[enum][re.sub("(?<=[a-z])(?=[A-Z])", "_", name).upper()]

    def can_use(self, instructions: str) -> bool:
        """Whether this processor has them, and they gave the right sums on a trial."""
        return _can_use(self, instructions)

    def packed(self, op: str, settings: Settings) -> list[int]:
        return list(_flattened(self.structs[f"{op}Settings"], settings))


@cache
def _can_use(library: Library, instructions: str) -> bool:
    code = library.code("Instructions", instructions)
    verdict: int = ctypes.CDLL(library.path).savedserve_can_use(code)
    if verdict < 0:
        log.warning("The %s kernel gave wrong sums on a trial here, and is not used", instructions)
    return verdict > 0


def _flattened(fields: _Fields, settings: Settings) -> Iterator[int]:
    if fields.keys() != settings.keys():
        raise TypeError(f"The kernels take {list(fields)}, not {list(settings)}. Install again.")
    for name, inner in fields.items():
        yield from _flattened(inner, settings[name]) if inner else [int(settings[name])]


def _declarations(text: str) -> tuple[dict[str, dict[str, int]], dict[str, _Fields]]:
    enums: dict[str, dict[str, int]] = {}
    structs: dict[str, _Fields] = {}
    for kind, body, names in _TYPEDEF.findall(text):
        if kind == "enum":
            members = re.findall(r"(\w+)(?: = (\d+))?", body)
            enums[names] = {name: int(value or n) for n, (name, value) in enumerate(members)}
        elif kind == "struct":
            structs[names] = {
                name: None if type_ == "int64_t" else structs[type_]
                for type_, listed in re.findall(r"(\w+) (.*?);", body)
                for name in listed.split(", ")
            }
        else:
            structs |= dict.fromkeys(names.split(", "), structs[kind])
    return enums, structs


@cache
def open_build(name: str) -> Library | None:
    spec = find_spec(f"{__package__}.{name}")
    return open_library(name, spec.origin) if spec and spec.origin else None


def open_library(name: str, path: str) -> Library | None:
    # The library stays loaded, as it must: ONNX Runtime holds its list of ops.
    loaded = ctypes.CDLL(path)
    if not (lanes := loaded.savedserve_lanes()):
        return None
    loaded.savedserve_interface.restype = ctypes.c_char_p
    return Library(name, path, lanes, *_declarations(loaded.savedserve_interface().decode()))


@cache
def best_library() -> Library | None:
    if library := next(filter(None, map(open_build, BUILDS)), None):
        log.info("The CPU back end uses its own %s kernels", library.name)
    else:
        log.info(
            "The CPU back end uses only ONNX Runtime's kernels: its own, which are faster, "
            "need an x86-64 processor with AVX2"
        )
    return library
