"""Reads MLIR's bytecode, of versions 0 to 6, as StableHLO's portable artifacts use it."""

import re
from collections import ChainMap
from collections.abc import Iterator

from engine.frontends.stablehlo.attributes import Attributes, Entry, Tables
from engine.frontends.stablehlo.cursor import Cursor
from engine.frontends.stablehlo.module import Module, Operation, Region, Result, Unsupported
from engine.frontends.stablehlo.properties import PROPERTIES

_MAGIC = b"ML\xefR"
_STRINGS, _DIALECTS, _ENTRIES, _OFFSETS, _IR, _PROPERTIES = 0, 1, 2, 3, 4, 8
# The version that brought each feature.
_DIALECT_VERSIONS, _LAZY_REGIONS, _USE_ORDERS, _SHORT_PARAMETERS, _NAMELESS, _NEWEST = range(1, 7)
_ATTRS, _RESULTS, _OPERANDS, _SUCCESSORS, _REGIONS, _USES, _OWN_ATTRS = (1 << n for n in range(7))
_MAX_DEPTH = 32
# Versions of an op that mean what the earlier ones do, given defaults for what those lack.
_KNOWN_OP = re.compile(r"vhlo\.(\w+)_v[12]")


def read_module(data: bytes) -> Module:
    if not data.startswith(_MAGIC):
        raise ValueError("it is not MLIR bytecode")
    (module,) = _Reader(data).ops()
    (body,) = module.regions
    return {op.attrs["sym_name"]: op.regions[0] for op in body.ops if op.name == "func"}


class _Reader:
    def __init__(self, data: bytes) -> None:
        at = Cursor(data, len(_MAGIC), len(data))
        self._version = at.number()
        if self._version > _NEWEST:
            raise Unsupported(f"MLIR bytecode of version {self._version}")
        while at.byte():  # the producer's name
            pass
        sections = {}
        while at.left:
            kind, sections[kind] = at.section()
        if missing := {_STRINGS, _DIALECTS, _ENTRIES, _OFFSETS, _IR} - sections.keys():
            raise ValueError(f"it lacks section {min(missing)}")
        self._ir, self._strings = sections[_IR], _strings(sections[_STRINGS])
        self._dialects = sections[_DIALECTS].listed(lambda: self._dialect(sections[_DIALECTS]))
        self._names = list(self._op_names(sections[_DIALECTS]))
        self._tables = self._read_tables(sections[_OFFSETS], sections[_ENTRIES])
        stored = sections.get(_PROPERTIES)
        self._properties = stored.listed(lambda: stored.take(stored.number())) if stored else []

    def _dialect(self, at: Cursor) -> str:
        if self._version < _DIALECT_VERSIONS:
            return self._strings[at.number()]
        name, has_version = at.flagged()
        if has_version:
            at.section()
        return self._strings[name]

    def _grouped(self, at: Cursor) -> Iterator[str]:
        """The dialect of each item of a section, for the caller to read that item."""
        while at.left:
            dialect = self._dialects[at.number()]
            for _ in range(at.number()):
                yield dialect

    def _op_names(self, at: Cursor) -> Iterator[tuple[str, list[str]]]:
        """With the names of its properties."""
        if self._version >= _SHORT_PARAMETERS:
            at.number()  # how many there are
        for dialect in self._grouped(at):
            name = self._strings[at.flagged()[0] if self._version >= _NAMELESS else at.number()]
            whole = f"{dialect:.40}.{name:.80}"
            known = _KNOWN_OP.fullmatch(whole)
            yield (known[1], PROPERTIES.get(name, [])) if known else (whole, [])

    def _read_tables(self, at: Cursor, data: Cursor) -> Tables:
        attributes, entries = at.number(), []
        at.number()  # the rest are types
        for dialect in self._grouped(at):
            size, is_binary = at.flagged()
            stretch = data.take(size)
            entries.append(Entry(dialect, stretch if is_binary else None))
        return Tables(self._strings, entries[:attributes], entries[attributes:])

    def ops(self) -> list[Operation]:
        return list(self._block(self._ir, [], iter(()), 0).ops)

    def _region(self, at: Cursor, visible: list[Result], depth: int) -> Region:
        """Results are numbered after all of those of the regions around."""
        if depth > _MAX_DEPTH:
            raise ValueError(f"its regions nest more than {_MAX_DEPTH} deep")
        if (blocks := at.number()) != 1:
            if blocks:
                raise ValueError("a region has several blocks")
            return Region((), ())
        if (count := at.number()) > at.left:
            raise ValueError("a region has more values than bytes")
        outer = len(visible)
        visible += [_UNDEFINED] * count
        region = self._block(at, visible, iter(range(outer, outer + count)), depth)
        del visible[outer:]
        return region

    def _block(self, at: Cursor, visible: list[Result], free: Iterator[int], depth: int) -> Region:
        def define(results: list[Result]) -> None:
            for result in results:
                if (number := next(free, None)) is None:
                    raise ValueError("a region has more values than it declares")
                visible[number] = result

        count, has_parameters = at.flagged()
        parameters = at.listed(lambda: self._parameter(at)) if has_parameters else []
        if has_parameters and self._version >= _USE_ORDERS and at.byte():
            _skip_use_orders(at, len(parameters))
        define(parameters)
        ops = []
        for _ in range(count):
            ops.append(self._op(at, visible, depth))
            define(list(ops[-1].results))
        return Region(parameters, ops)

    def _parameter(self, at: Cursor) -> Result:
        index, has_place = at.flagged() if self._version >= _SHORT_PARAMETERS else (at.number(), 1)
        if has_place:
            at.number()
        return Result(self._tables.type(index))

    def _op(self, at: Cursor, visible: list[Result], depth: int) -> Operation:
        (name, properties), parts, tables = self._names[at.number()], at.byte(), self._tables
        at.number()  # its place in the source
        indices = tables.attribute(at.number()).indices if parts & _ATTRS else {}
        if parts & _OWN_ATTRS:
            stored = self._properties[at.number()].copy()
            indices = ChainMap({name: stored.number() for name in properties}, indices)
        op = Operation(name, Attributes(tables, indices))
        if parts & _RESULTS:
            op.results = at.listed(lambda: Result(tables.type(at.number()), op))
        if parts & _OPERANDS:
            op.operands = at.listed(lambda: visible[at.number()])
            if _UNDEFINED in op.operands:
                raise ValueError(f"{name} reads a value that has not been computed")
        if parts & _SUCCESSORS:
            raise ValueError(f"{name} jumps to another block")
        if parts & _USES:
            _skip_use_orders(at, len(op.results))
        if parts & _REGIONS:
            count, is_isolated = at.flagged()
            inner = at.section()[1] if is_isolated and self._version >= _LAZY_REGIONS else at
            for _ in range(count):
                op.regions.append(self._region(inner, [] if is_isolated else visible, depth + 1))
        return op


_UNDEFINED = Result()


def _strings(at: Cursor) -> list[str]:
    """Their sizes come first, the last one's first. Each ends in a zero."""
    sizes = at.listed(at.number)
    return [str(at.view(size)[:-1], "utf-8", "replace") for size in reversed(sizes)]


def _skip_use_orders(at: Cursor, values: int) -> None:
    for _ in range(at.number() if values > 1 else 1):
        if values > 1:
            at.number()
        for _ in range(at.flagged()[0]):
            at.number()
