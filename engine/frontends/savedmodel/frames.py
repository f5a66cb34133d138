"""Finds the loops and branches that TF1 spells as Enter, Exit, Switch and Merge nodes.

This works on stored nodes, by name. A frame is treated as one unit, and every unit gets a
guard: the outcomes of predicates without which it is dead.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import TypeAlias, TypeVar

from engine.errors import LoadError
from engine.ops.core.plumbing import IDENTITIES
from engine.protos import Message

SWITCHES, MERGES, ENTERS, EXITS, NEXT_ITERATIONS = (
    frozenset({name, f"Ref{name}"})
    for name in ("Switch", "Merge", "Enter", "Exit", "NextIteration")
)
# Outcomes by predicate, outermost first. None stands for outcomes that contradict each other.
Guard: TypeAlias = Mapping[str, bool] | None
_Item = TypeVar("_Item", bound=Hashable)


def node_name(reference: str) -> str:
    return reference.removeprefix("^").partition(":")[0]


def tensor_name(reference: str) -> str:
    return reference if ":" in reference else f"{reference}:0"


def data_inputs(stored: Message) -> list[str]:
    return [reference for reference in stored.input if reference[:1] != "^"]


def is_true_side(reference: str) -> bool:
    """Which output of a Switch this is, at the top level or in a function."""
    return reference.endswith((":1", ":output_true:0"))


def in_order(roots: Iterable[_Item], sources: Callable[[_Item], Iterable[_Item]]) -> list[_Item]:
    """What `roots` need, sources first. It does not recurse: graphs can be very deep."""
    order, seen = [], set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        item, finished = stack.pop()
        if finished:
            order.append(item)
        elif item not in seen:
            seen.add(item)
            stack.append((item, True))
            stack += [(source, False) for source in reversed(list(sources(item)))]
    return order


@dataclass(eq=False)
class Unit:
    """A node, or all the nodes of a frame, less those of the frames within it."""

    members: list[Message] = field(default_factory=list)
    is_frame: bool = False
    inputs: list[str] = field(default_factory=list)  # references to what lies outside it
    guard: Guard = None
    choices: Sequence[Guard] = ()  # of a Merge: the guard of each input

    def predicates(self) -> Iterator[str]:
        for guard in (self.guard, *self.choices):
            yield from guard or ()

    def undecided(self, outcomes: Mapping[str, bool]) -> str | None:
        """The next predicate to branch on. A Merge needs none once it has a live input."""
        for guard in (self.guard, *(() if self.chosen(outcomes) is not None else self.choices)):
            if guard is not None and may_hold(guard, outcomes):
                for predicate in guard:
                    if predicate not in outcomes:
                        return predicate
        return None

    def chosen(self, outcomes: Mapping[str, bool]) -> int | None:
        live = (g is not None and g.items() <= outcomes.items() for g in self.choices)
        return next((position for position, is_live in enumerate(live) if is_live), None)


def may_hold(guard: Guard, outcomes: Mapping[str, bool]) -> bool:
    return guard is not None and all(outcomes.get(p, taken) == taken for p, taken in guard.items())


def _all_of(guards: Iterable[Guard]) -> Guard:
    combined: dict[str, bool] = {}
    for guard in guards:
        if guard is None or not may_hold(guard, combined):
            return None
        combined |= guard
    return combined


class Layout:
    """The units that some roots need, in an order in which they can run."""

    def __init__(
        self, stored: Mapping[str, Message], names: Sequence[str], is_given: Callable[[str], bool]
    ) -> None:
        self._stored, self._is_given = stored, is_given
        self._unit_of = self._find_units(names)
        self.units = in_order(map(self._unit_of.__getitem__, names), self._sources)
        self.readers: dict[Unit, list[tuple[Unit | None, str]]] = defaultdict(list)
        for unit in self.units:
            self._set_guard(unit)
            self.note_reads(unit, [*unit.inputs, *unit.predicates()])

    def note_reads(self, reader: Unit | None, references: Iterable[str]) -> None:
        for reference in references:
            if reference[:1] != "^" and not self._is_given(reference):
                self.readers[self._unit_of[node_name(reference)]].append((reader, reference))

    def _find_units(self, names: Sequence[str]) -> dict[str, Unit]:
        def forward_sources(name: str) -> list[str]:
            sources = [node_name(r) for r in self._stored[name].input if not self._is_given(r)]
            return [source for source in sources if self._stored[source].op not in NEXT_ITERATIONS]

        units: dict[str, Unit] = {}
        frames: dict[bytes, Unit] = defaultdict(lambda: Unit(is_frame=True))
        output_frames: dict[str, tuple[bytes, ...]] = {}
        for name in in_order(names, forward_sources):
            node = self._stored[name]
            if not output_frames.keys() >= set(sources := forward_sources(name)):
                raise LoadError(f"{node.op} at {name!r} depends on itself")
            around = {output_frames[source] for source in sources}
            if len(around) > 1:
                raise LoadError(f"{node.op} at {name!r} has inputs from different loops")
            path = around.pop() if around else ()
            path += (node.attr["frame_name"].s,) if node.op in ENTERS else ()
            output_frames[name] = path[:-1] if node.op in EXITS else path
            units[name] = unit = frames[path[0]] if path else Unit()
            if len(path) <= 1:
                unit.members.append(node)
                unit.inputs += node.input if not path or node.op in ENTERS else ()
        return units

    def _sources(self, unit: Unit) -> list[Unit]:
        return [self._unit_of[node_name(r)] for r in unit.inputs if not self._is_given(r)]

    def _set_guard(self, unit: Unit) -> None:
        op = "" if unit.is_frame else unit.members[0].op
        if op in MERGES:
            unit.choices = list(map(self.guard_of, data_inputs(unit.members[0])))
            if live := [guard for guard in unit.choices if guard is not None]:
                unit.guard = dict(i for i in live[0].items() if all(i in g.items() for g in live))
        else:
            unit.guard = {} if op == "ControlTrigger" else _all_of(map(self.guard_of, unit.inputs))

    def guard_of(self, reference: str) -> Guard:
        if self._is_given(reference):
            return {}
        name = node_name(reference)
        guard, node = self._unit_of[name].guard, self._stored[name]
        if node.op not in SWITCHES or reference[:1] == "^":
            return guard
        predicate = node.input[1]
        while not self._is_given(predicate):  # one predicate may go by several names
            source = self._stored[node_name(predicate)]
            if source.op not in IDENTITIES and source.op not in SWITCHES:
                break
            predicate = source.input[0]
        return _all_of([guard, {tensor_name(predicate): is_true_side(reference)}])

    def runs(
        self, units: Sequence[Unit], outcomes: Mapping[str, bool]
    ) -> Iterator[tuple[str | None, list[Unit]]]:
        """The live ones of `units`, in as few stretches with one undecided predicate as may be."""
        predicate = {u: u.undecided(outcomes) for u in units if may_hold(u.guard, outcomes)}
        sources = {u: [s for s in self._sources(u) if s in predicate] for u in predicate}
        linked: dict[Unit, list[Unit]] = defaultdict(list)
        for unit in predicate:
            for source in sources[unit]:
                if predicate[unit] and predicate[source] == predicate[unit]:
                    linked[unit].append(source)
                    linked[source].append(unit)
        leader: dict[Unit, Unit] = {}
        clusters: dict[Unit, list[Unit]] = defaultdict(list)
        for unit in predicate:
            if unit not in leader:
                leader |= dict.fromkeys(in_order([unit], linked.__getitem__), unit)
            clusters[leader[unit]].append(unit)
        leaders = in_order(clusters, lambda c: (leader[s] for u in clusters[c] for s in sources[u]))
        order = [unit for first in leaders for unit in clusters[first]]
        position = {unit: i for i, unit in enumerate(order)}
        if any(position[source] > position[unit] for unit in order for source in sources[unit]):
            order = list(predicate)  # a branch is left and entered again, as gradients do
        return ((key, list(run)) for key, run in groupby(order, predicate.__getitem__))
