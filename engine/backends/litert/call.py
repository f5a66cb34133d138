"""The step of a plan that runs a subgraph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from engine.backends.litert.worker.session import Entry
from engine.backends.litert.worker.wire import Shapes
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.runtime.placement import Placement

NAME = "litert"


class Interpreters(Protocol):
    def check(self, entry: Entry, shapes: Shapes) -> None: ...

    def run(self, entry: Entry, inputs: Sequence[Array]) -> tuple[Sequence[Array], str]: ...


@dataclass(frozen=True)
class Call:
    interpreters: Interpreters
    entry: Entry
    guards: Mapping[str, str]  # what it means if LiteRT names one of these nodes
    placement: Placement

    def __call__(self, *inputs: Array) -> Sequence[Array]:
        try:
            outputs, fallback = self.interpreters.run(self.entry, inputs)
        except InvalidInput as error:
            for label, meaning in self.guards.items():
                if f"{label} failed to invoke" in str(error):
                    raise InvalidInput(f"{meaning}.") from error
            raise
        if fallback:
            self.placement.left_cpu("error", fallback)
        return outputs
