"""Records how a trace depends on its sizes, so that it can be replayed for others.

A `Size` acts as an integer. Arithmetic on it is recorded as a step, and each decision that is taken
on it as a guard. Code that needs a real integer, as NumPy does, gets one, and a guard that it is
that integer. So a rule need not know of tapes to be right: it only makes its trace less general.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields, is_dataclass
from functools import cache, partial
from typing import Any

import numpy as np

_Step = tuple[Callable[..., Any], tuple[int, ...], int]  # it reads some slots, and fills one
_ALL_SLOTS, _UNUSED = 0, 1  # the slot that holds the list itself, and the one that guards fill
_SMALL_ARRAY = 32  # elements; equal arrays up to this size share their steps
_recording: ContextVar[Tape | None] = ContextVar("recording", default=None)


class GuardFailed(Exception):
    """These sizes would have been traced in another way."""


class Symbol:
    """Anything that follows from the sizes. `value` is what it is in the trace at hand."""

    __slots__ = ("slot", "tape", "value")

    def __init__(self, tape: Tape, slot: int, value: Any) -> None:
        self.tape, self.slot, self.value = tape, slot, value

    def __repr__(self) -> str:
        return repr(self.value)


def _method(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    neutral = {operator.add: 0, operator.mul: 1}.get(function)

    def method(size: Size, other: Any) -> Any:
        tape = size.tape
        if isinstance(other, int | np.integer):
            if (other := int(other)) == neutral:
                return size
            if other == 0 and function is operator.mul:
                return 0
        pair = (other, size) if reflected else (size, other)
        if _recording.get() is not tape or not isinstance(other, int | Size):
            return function(*map(pinned, pair))
        result = tape.step(function, tuple(map(tape.slot_of, pair)))
        return result if type(result) is Size else tape.pin(result)

    return method


class Size(Symbol):
    __slots__ = ()
    __array_ufunc__ = None  # so that NumPy's operators leave it to these

    __add__ = __radd__ = _method(operator.add)
    __mul__ = __rmul__ = _method(operator.mul)
    __sub__, __rsub__ = _method(operator.sub), _method(operator.sub, True)
    __floordiv__, __rfloordiv__ = _method(operator.floordiv), _method(operator.floordiv, True)
    __mod__, __rmod__ = _method(operator.mod), _method(operator.mod, True)
    __eq__, __ne__ = _method(operator.eq), _method(operator.ne)
    __lt__, __le__ = _method(operator.lt), _method(operator.le)
    __gt__, __ge__ = _method(operator.gt), _method(operator.ge)

    def __neg__(self) -> Any:
        return 0 - self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return pinned(self)

    def __hash__(self) -> int:
        return hash(pinned(self))

    def __str__(self) -> str:
        return str(pinned(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(pinned(self), dtype)


def derived(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result of a pure function, as a symbol if there are symbols in its arguments.

    They may lie in tuples, lists and dataclasses. If a replay raises, its sizes do not fit.
    """
    if (tape := _recording.get()) is None:
        return function(*arguments)
    return tape.step(function, tuple(map(tape.slot_of, arguments)))


def pinned(thing: Any) -> Any:
    """A symbol's value, which is then the only one that its trace serves."""
    return thing.tape.pin(thing) if isinstance(thing, Symbol) else thing


def current(thing: Any) -> Any:
    """A symbol's value with no guard: only for a choice that is right either way."""
    return thing.value if isinstance(thing, Symbol) else thing


def unpacked(thing: Any) -> Any:
    """Nested sequences of integers, as tuples of sizes. Rules treat 0 and 1 apart anyway."""
    if not isinstance(current(thing), tuple | list):
        return pinned(thing) if current(thing) in (0, 1) else thing
    count = pinned(derived(len, thing))
    return tuple(unpacked(derived(operator.getitem, thing, i)) for i in range(count))


def or_none(thing: Any) -> Any:
    return None if pinned(derived(operator.is_, thing, None)) else thing


def repeated(start: int, stop: Any, body: Callable[[int], Any]) -> Any:
    """`[body(i) for i in range(start, stop)]`, with one call of `body`, which must not pin `i`."""
    if (tape := _recording.get()) is None or type(stop) is not Size:
        return [body(index) for index in range(start, stop)]
    return tape.loop(start, stop, body) if stop > start else []


class Tape:
    def __init__(self) -> None:
        self._values: list[Any] = [None, None]  # by slot
        self._values[_ALL_SLOTS] = self._values
        self._symbols: dict[int, Symbol] = {}  # the slots that are not constant
        self._inputs: list[int] = []
        self._steps: list[_Step] = []
        self._slots: dict[Hashable, int] = {}  # nothing is recorded twice
        self._seen: dict[int, tuple[Any, int]] = {}  # by `id`
        self._pinned: set[int] = set()
        self._looping: set[int] = set()  # the slots that depend on a loop's index
        self._body: list[_Step] = []

    @contextmanager
    def recording(self) -> Iterator[Tape]:
        """Afterwards its sizes are plain numbers."""
        token = _recording.set(self)
        try:
            yield self
        finally:
            _recording.reset(token)
            for held in (self._values, self._symbols, self._slots, self._seen):
                held.clear()  # they form cycles, which would keep device memory

    def input(self, value: Any) -> Any:
        self._inputs.append(len(self._values))
        return self._symbol(value)

    def _symbol(self, value: Any) -> Symbol:
        slot = len(self._values)
        self._values.append(value)
        self._symbols[slot] = (Size if type(value) is int else Symbol)(self, slot, value)
        return self._symbols[slot]

    def _constant(self, key: Hashable, value: Any) -> int:
        if key not in self._slots:
            self._slots[key] = len(self._values)
            self._values.append(value)
        return self._slots[key]

    def slot_of(self, thing: Any) -> int:
        kind = type(thing)
        if isinstance(thing, Symbol):
            return thing.slot if thing.tape is self else self.slot_of(thing.value)
        if kind is int or kind is str:
            return self._constant(thing, thing)
        if kind is np.ndarray and thing.size <= _SMALL_ARRAY:
            return self._constant((thing.dtype, thing.shape, thing.tobytes()), thing)
        if not (isinstance(thing, tuple | list) or is_dataclass(kind)):
            return self._constant((None, id(thing)), thing)
        if kind is list or id(thing) not in self._seen:
            self._seen[id(thing)] = thing, self._rebuilt(thing)
        return self._seen[id(thing)][1]

    def _rebuilt(self, thing: Any) -> int:
        """Equal structures become one, except for those that can change."""
        kind: Any = type(thing)
        items = (
            [getattr(thing, each.name) for each in fields(kind)] if is_dataclass(kind) else thing
        )
        slots = tuple(map(self.slot_of, items))
        is_unique = is_dataclass(kind) and not thing.__dataclass_params__.frozen
        key = (kind, id(thing) if is_unique else slots)
        if self._symbols.keys().isdisjoint(slots):
            return self._constant(key, thing)
        return self.step(_constructor(kind), slots, key).slot

    def step(self, function: Callable[..., Any], slots: tuple[int, ...], key: Any = None) -> Any:
        slot = self._slots.get(key := key or (function, slots))
        if slot is None:
            token = _recording.set(None)
            try:
                value = function(*[self._values[each] for each in slots])
            finally:
                _recording.reset(token)
            if self._symbols.keys().isdisjoint(slots):
                slot = self._constant(key, value)
            else:
                slot = self._slots[key] = self._symbol(value).slot
                self._append(function, slots, slot)
        return self._symbols[slot] if slot in self._symbols else self._values[slot]

    def _append(self, function: Callable[..., Any], slots: tuple[int, ...], target: int) -> None:
        is_in_loop = not self._looping.isdisjoint(slots)
        (self._body if is_in_loop else self._steps).append((function, slots, target))
        if is_in_loop:
            self._looping.add(target)

    def pin(self, symbol: Symbol) -> Any:
        if self._values and symbol.slot not in self._pinned:
            self._pinned.add(symbol.slot)
            guard = partial(_expect, symbol.value)
            if symbol.slot in self._inputs:  # first, so that other sizes fail at once
                self._steps.insert(0, (guard, (symbol.slot,), _UNUSED))
            else:
                self._append(guard, (symbol.slot,), _UNUSED)
        return symbol.value

    def loop(self, start: int, stop: Size, body: Callable[[Any], Any]) -> Any:
        index = self._symbol(start)
        self._looping, self._body = {index.slot}, []
        result = self.slot_of(body(index))
        each = partial(_each, self._body, index.slot, result, start)
        self._looping = set()
        return self.step(each, (_ALL_SLOTS, stop.slot))

    def replay(self, result: Any) -> Replay:
        """What makes `result` again, from other inputs."""
        slot = self.slot_of(result)
        constants = [None if i in self._symbols else x for i, x in enumerate(self._values)]
        constants[_ALL_SLOTS] = None
        sizes = [each for each in self._inputs if type(self._symbols[each]) is Size]
        is_general = not self._pinned.issuperset(sizes)
        return Replay(constants, self._inputs, self._steps, slot, is_general)


@dataclass(frozen=True)
class Replay:
    constants: list[Any]
    inputs: Sequence[int]
    steps: Sequence[_Step]
    result: int
    is_general: bool  # it may serve other sizes than its own

    def __call__(self, *inputs: Any) -> Any:
        values = self.constants.copy()
        values[_ALL_SLOTS] = values
        try:
            for slot, value in zip(self.inputs, inputs, strict=True):
                values[slot] = value
            _run(self.steps, values)
            return values[self.result]
        finally:
            values.clear()


def _run(steps: Sequence[_Step], values: list[Any]) -> None:
    for function, slots, target in steps:
        values[target] = function(*[values[slot] for slot in slots])


def _each(
    body: Sequence[_Step], index: int, result: int, start: int, values: list[Any], stop: int
) -> list[Any]:
    results = []
    for number in range(start, stop):
        values[index] = number
        _run(body, values)
        results.append(values[result])
    return results


def _expect(wanted: Any, value: Any) -> None:
    if isinstance(wanted, np.ndarray):
        wanted, value = ((array.shape, array.tobytes()) for array in (wanted, value))
    if value != wanted:
        raise GuardFailed


@cache
def _constructor(kind: Any) -> Callable[..., Any]:
    return (lambda *items: kind(items)) if kind in (tuple, list) else kind
