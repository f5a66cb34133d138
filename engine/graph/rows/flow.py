"""How each tensor relates to the rows of a batch."""

import enum
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from engine.graph import dims
from engine.graph.dims import Dim, Shape, Size
from engine.graph.ir import Graph, Node, Tensor
from engine.graph.shapes.registry import GIVING_UP, registrar, require
from engine.ops.registry import Effect


class Whole(enum.Enum):
    SHARED = "the same whatever the batch holds"
    SIZES = "a small tensor whose `content` involves the batch size"
    ALL = "true if and only if it would be true for each row alone"
    LARGEST = "the largest of what each row alone would give"
    SMALLEST = "the smallest of what each row alone would give"


@dataclass(frozen=True)
class Rows:
    """Seen as `[outer, batch, inner]`, each step along `axis` depends on its own row alone.

    The sizes of the other axes are shared.
    """

    axis: int
    outer: Dim = 1


@dataclass(frozen=True)
class Mixed:
    reason: str


SHARED, SIZES = Whole.SHARED, Whole.SIZES
State = Any  # a Whole, Rows or Mixed, or a kind that one file's rules keep among themselves
# Gets its inputs' states, of which none is Mixed and some are not SHARED. Returns the state of
# every output, or a list of them. Raises Unknown unless rows are certain to stay apart.
RowRule = Callable[[Node, list[State], "Flow"], State]

_RULES: dict[str, RowRule] = {}
row_rule = registrar(_RULES)
# These rules also see Mixed inputs, because some of their inputs do not reach the answer.
SEES_MIXED = {"Assert", "Print"}


class Flow:
    def __init__(self, batch: Size) -> None:
        self.batch = batch
        self.objection: str | None = None  # why a check could pass for a batch but not its rows
        self._shared: set[dims.Symbol] = set()

    def fork(self) -> "Flow":
        """A copy, whose findings count only if they are adopted."""
        trial = copy(self)
        trial._shared = set(self._shared)
        return trial

    def adopt(self, trial: "Flow") -> None:
        self.objection, self._shared = trial.objection, trial._shared

    def follow(self, graph: Graph, given: Sequence[State]) -> list[State]:
        """The states of a graph's outputs, for those of its inputs."""
        states = dict(zip(graph.inputs, given, strict=True))
        for tensor, state in states.items():
            self._learn(tensor, state)
        for node in graph.nodes:
            found = self._apply(node, [states.get(tensor, SHARED) for tensor in node.inputs])
            if node.must_run and isinstance(found, Mixed):
                self.objection = self.objection or found.reason
            for position, tensor in enumerate(node.outputs):
                states[tensor] = found[position] if isinstance(found, list) else found
                self._learn(tensor, states[tensor])
        return [states.get(tensor, SHARED) for tensor in graph.outputs]

    def _apply(self, node: Node, states: list[State]) -> State:
        where = f"{node.op} at {node.name!r}"
        if Effect.RANDOM in node.effect:
            return Mixed(f"{where} draws random numbers")
        if all(state is SHARED for state in states):
            return SHARED
        mixed = next((state for state in states if isinstance(state, Mixed)), None)
        if mixed and node.op not in SEES_MIXED:
            return mixed
        has_contents = node.outputs and all(t.content is not None for t in node.outputs)
        if has_contents and not node.subgraphs():
            from_sizes = all(state in (SHARED, SIZES) for state in states)
            if from_sizes or node.op in ("Shape", "ShapeN", "Size"):
                return [self._sizes_state(tensor) for tensor in node.outputs]
        if node.op not in _RULES:
            return Mixed(f"{where} is not known to keep rows apart")
        try:
            return _RULES[node.op](node, states, self)
        except GIVING_UP:
            return mixed or Mixed(f"{where} may mix rows, or depend on their number")

    def _sizes_state(self, tensor: Tensor) -> State:
        assert tensor.content is not None
        return SHARED if self.is_shared(*tensor.content.flat) else SIZES

    def _learn(self, tensor: Tensor, state: State) -> None:
        if state is SHARED:
            self.share(
                *tensor.shape or (), *(() if tensor.content is None else tensor.content.flat)
            )
        elif isinstance(state, Rows) and tensor.shape:
            self.share(*(size for axis, size in enumerate(tensor.shape) if axis != state.axis))

    def share(self, *sizes: Dim) -> None:
        """Record that these sizes are the same for a row alone as in any batch."""
        for size in sizes:
            self._shared.update(s for s in dims.symbols(size) if s not in self.batch.symbols)

    def is_shared(self, *sizes: Dim) -> bool:
        return all(dims.is_determined_by(size, self._shared) for size in sizes)

    def batch_axis(self, shape: Shape) -> int:
        """The one axis whose size is a multiple of the batch size, the others being shared."""
        (axis,) = (axis for axis, size in enumerate(shape) if not self.is_shared(size))
        multiple = dims.exact_quotient(shape[axis], self.batch)
        require(multiple is not None and self.is_shared(multiple))
        return axis


def rows_of(states: Sequence[State], position: int = 0, others: Any = (SHARED,)) -> Rows:
    """The state of the one input that has rows; the rest must be among `others`."""
    require(isinstance(states[position], Rows))
    require(all(state in others for i, state in enumerate(states) if i != position))
    return states[position]
