"""Follows the batch axis through a graph."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

from engine.analysis.states import (
    SHARED,
    SIZES,
    Annotated,
    Entries,
    Lengths,
    Mixed,
    Rows,
    Splits,
    State,
    quotient,
)
from engine.ir import dims
from engine.ir.decline import Attempt, Decline, only, require
from engine.ir.dims import Dim, Measure, Shape, Size
from engine.ir.graph import Graph, Node, Tensor
from engine.ir.op import Effect


class RowAnalysis:
    def __init__(self, batch: Size) -> None:
        self.batch = batch
        self.objection: str | None = None  # why a check could pass for a batch but not its rows
        # By a comparison: the two counts that are shared out alike, if it is true throughout.
        self.equates: dict[Tensor, tuple[Dim, Dim]] = {}
        self._renamed: dict[Dim, Dim] = {}  # what the checks so far have shown of such counts
        self._shared: set[dims.Symbol] = set()
        self._counts: dict[Dim, Dim] = {}  # by the size of an axis of Entries, its `count`

    def fork(self) -> "RowAnalysis":
        """A copy, whose findings count only if they are adopted."""
        trial = copy(self)
        trial._shared = set(self._shared)
        trial._counts = dict(self._counts)
        return trial

    def adopt(self, trial: "RowAnalysis") -> None:
        self.objection, self._shared = trial.objection, trial._shared
        self._counts = trial._counts

    def follow(self, graph: Graph, given: Sequence[State]) -> list[State]:
        """The states of a graph's outputs, for those of its inputs."""
        states = dict(zip(graph.inputs, given, strict=True))
        outside = self._renamed  # a branch or a loop may never run its checks
        for tensor, state in states.items():
            self._learn(tensor, state)
        for node in graph.nodes:
            found = self._apply(node, [self._current(states.get(t, SHARED)) for t in node.inputs])
            if node.must_run and isinstance(found, Mixed):
                self.objection = self.objection or found.reason
            for position, tensor in enumerate(node.outputs):
                states[tensor] = found[position] if isinstance(found, list) else found
                self._learn(tensor, states[tensor])
        self._renamed = outside
        return [states.get(tensor, SHARED) for tensor in graph.outputs]

    def assume(self, condition: Tensor) -> None:
        """The call fails unless `condition` is true."""
        if condition.node.attrs.get("kind") == "All" and condition.node.inputs[0] in self.equates:
            counts = map(self._current, self.equates[condition.node.inputs[0]])
            if len(found := {c for c in counts if dims.measure_of(c) is Measure.COUNT}) == 2:
                older, newer = sorted(found, key=lambda count: dims.symbols(count)[0].serial)
                self._renamed = {**self._renamed, newer: older}

    def _current(self, state: State) -> State:
        """With one name for counts that are known to be shared out alike."""
        if not self._renamed:
            return state
        if isinstance(state, Size):
            return self._current(self._renamed[state]) if state in self._renamed else state
        if isinstance(state, Rows | Annotated | Splits):
            return replace(state, **{name: self._current(v) for name, v in vars(state).items()})
        return state

    def _apply(self, node: Node, states: list[State]) -> State:
        if Effect.RANDOM in node.effect:
            return Mixed(f"{node.place} draws random numbers")
        if all(state is SHARED for state in states):
            return SHARED
        mixed = next((state for state in states if isinstance(state, Mixed)), None)
        if mixed and not node.definition.sees_mixed:
            return mixed
        has_values = node.outputs and all(t.symbolic_value is not None for t in node.outputs)
        if has_values and not node.subgraphs():
            from_sizes = all(state in (SHARED, SIZES) for state in states)
            if from_sizes or node.op in ("Shape", "Size"):
                return [self._sizes_state(tensor) for tensor in node.outputs]
        if not node.definition.rows:
            return Mixed(f"{node.place} is not known to keep rows apart")
        with Attempt():
            return self.prove(node, states)
        return mixed or Mixed(f"{node.place} may mix rows, or depend on their number")

    def prove(self, node: Node, states: list[State]) -> State:
        """By the first of the op's rules that holds."""
        readings = [states]
        if any(isinstance(state, Lengths) for state in states):
            readings.append([s.rows if isinstance(s, Lengths) else s for s in states])
        for reading in readings:
            for rule in node.definition.rows:
                with Attempt():
                    return rule(node, reading, self)
        raise Decline

    def _sizes_state(self, tensor: Tensor) -> State:
        assert tensor.symbolic_value is not None
        return SHARED if self.is_shared(*tensor.symbolic_value.flat) else SIZES

    def _learn(self, tensor: Tensor, state: State) -> None:
        if state is SHARED:
            self.share(
                *tensor.shape or (),
                *(() if tensor.symbolic_value is None else tensor.symbolic_value.flat),
            )
        elif isinstance(state, Rows) and tensor.shape:
            self.share(*(size for axis, size in enumerate(tensor.shape) if axis != state.axis))
            if isinstance(state, Entries) and state.outer == 1:
                self._counts.setdefault(tensor.shape[state.axis], state.count)

    def count_of(self, size: Dim) -> Dim:
        """The name under which the rows' shares of this size are known."""
        return self._counts.get(size, size)

    def share(self, *sizes: Dim) -> None:
        """Record that these sizes are the same for a row alone as in any batch."""
        for size in sizes:
            self._shared.update(s for s in dims.symbols(size) if s not in self.batch.symbols)

    def is_shared(self, *sizes: Dim) -> bool:
        return all(dims.is_determined_by(size, self._shared) for size in sizes)

    def batch_axis(self, shape: Shape) -> int:
        """The one axis whose size is a multiple of the batch size, the others being shared."""
        axis = only(axis for axis, size in enumerate(shape) if not self.is_shared(size))
        multiple = dims.exact_quotient(shape[axis], self.batch)
        require(multiple is not None and self.is_shared(multiple))
        return axis


def unit(size: Dim, analysis: RowAnalysis) -> Dim:
    """The batch size or the count of entries that `size` is a shared multiple of."""
    factors = [dims.Size(1, (symbol,)) for symbol in dims.symbols(size)]
    found = only(factor for factor in factors if not analysis.is_shared(factor))
    require(found == analysis.batch or dims.measure_of(found) is Measure.COUNT)
    return found


def laid_out(size: Dim, analysis: RowAnalysis, axis: int = 0) -> Rows:
    """The state of a tensor that has the rows in order along an axis of this extent."""
    return Rows(axis) if unit(size, analysis) == analysis.batch else Entries(axis, count=size)


def rows_in(sizes: Shape, analysis: RowAnalysis) -> Rows:
    """The same for a whole shape, whose other sizes must be shared."""
    axis = only(axis for axis, size in enumerate(sizes) if not analysis.is_shared(size))
    return laid_out(sizes[axis], analysis, axis)


def resized(rows: Rows, before: Dim, after: Dim, analysis: RowAnalysis) -> Rows:
    """`rows`, once the size of their axis has changed by a shared factor."""
    require(unit(before, analysis) == unit(after, analysis))
    if not isinstance(rows, Entries):
        return rows
    return replace(rows, count=quotient(dims.product([rows.count, after]), before))
