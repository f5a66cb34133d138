"""Writes the CUDA kernel that stores a value.

Sizes, strides and scalars are arguments, so one kernel serves every shape. A thread, or a group of
`lanes` threads, takes one place on the outer axes and loops over the inner ones.
"""

import math
import struct
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from engine.backends.cuda.errors import TooLarge
from engine.backends.cuda.layouts import Sizes
from engine.backends.cuda.tape import Symbol, current, derived
from engine.backends.cuda.values import (
    FLOAT16,
    FLOAT32,
    FLOAT64,
    Address,
    Buffer,
    Fold,
    Formula,
    Load,
    Position,
    Scalar,
    Scan,
    Term,
    Value,
)
from engine.dtypes import BFLOAT16, Array, DType
from engine.ir.decline import Decline

NAME = "store"
THREADS = 256
_MAX_RANK = 8  # of the outer axes, once those that can be are merged
_ITEMS = 4  # elements for each thread where there is no loop, to keep enough loads in flight
# The types in which elements are computed. Halves are stored as their bits.
C_TYPES: dict[DType, str] = {
    np.dtype(dtype): name
    for dtype, name in {
        "bool": "bool",
        "int8": "signed char",
        "uint8": "unsigned char",
        "int16": "short",
        "uint16": "unsigned short",
        "int32": "int",
        "uint32": "unsigned",
        "int64": "long long",
        "uint64": "unsigned long long",
        "float16": "float",
        "float32": "float",
        "float64": "double",
    }.items()
}
_AS_BITS = {FLOAT16: "half", BFLOAT16: "bfloat"}
MAX_INDEX = (1 << 31) - 1  # kernels count in 32 bits
_WORD_FIELDS = " ".join(f"{name} {dtype.name}_;" for dtype, name in C_TYPES.items())

_PROLOGUE = f"""
#define REFUSE(condition) ((condition) ? (refused = true) : false)
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < count; ++i)
#ifdef __CUDACC_RTC__
__device__ inline float from_half(unsigned short bits) {{
  float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x;
}}
__device__ inline unsigned short to_half(float x) {{
  unsigned short bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits;
}}
#endif
union Bits {{ float number; unsigned bits; }};
__device__ inline float from_bfloat(unsigned short bits) {{
  Bits x; x.bits = (unsigned)bits << 16; return x.number;
}}
__device__ inline unsigned short to_bfloat(float number) {{  // to nearest even
  const Bits x = {{number}};
  return number != number ? 0x7fff : (x.bits + 0x7fff + (x.bits >> 16 & 1)) >> 16;
}}
union Word {{ {_WORD_FIELDS} }};
struct Axis {{ unsigned size, magic, shift; int stride[POSITIONS]; }};
struct Arguments {{
  void* buffer[BUFFERS];  // the refusal flag, the target, then the sources
  Word scalar[SCALARS + 1];
  unsigned count, rank, lane_bits;
  int offset[POSITIONS];
  Axis axis[INNER + {_MAX_RANK}];  // the inner ones, then the outer ones from the last to the first
}};
extern "C" __global__ void __launch_bounds__({THREADS}) {NAME}(const Arguments a) {{
const unsigned lane_bits = COOPERATES ? a.lane_bits : 0, lanes = 1u << lane_bits;
const unsigned lane = threadIdx.x & (lanes - 1);
const unsigned first = blockIdx.x * ({THREADS} >> lane_bits) * ITEMS + (threadIdx.x >> lane_bits);
if (!COOPERATES && first >= a.count) return;
bool refused = false, live[ITEMS];
unsigned rest[ITEMS];
int at[ITEMS][POSITIONS];
EACH(u, ITEMS) {{  // a thread past the end repeats the last place, and stores nothing
  live[u] = first + u * {THREADS} < a.count;
  rest[u] = live[u] ? first + u * {THREADS} : a.count - 1;
  EACH(p, POSITIONS) at[u][p] = a.offset[p];
}}
EACH(d, {_MAX_RANK}) if (d < a.rank) EACH(u, ITEMS) {{
  const unsigned quotient =
      (__umulhi(rest[u], a.axis[INNER + d].magic) + rest[u]) >> a.axis[INNER + d].shift;
  const int coordinate = rest[u] - quotient * a.axis[INNER + d].size;
  rest[u] = quotient;
  EACH(p, POSITIONS) at[u][p] += coordinate * a.axis[INNER + d].stride[p];
}}
"""
_EPILOGUE = "if (refused) *(int*)a.buffer[0] = 1;\n}\n"
# Leaves the total of a group's lanes in each of them.
_ACROSS_LANES = """for (unsigned m = 1; m < lanes && m < 32; m *= 2) {{
  const {T} other = ({T})__shfl_xor_sync(0xffffffffu, +{total}, m);
  {total} = {combined};
}}
if (lanes > 32) {{
  __shared__ {T} of_warp[{warps}];
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = {total};
  __syncthreads();
  {total} = of_warp[(threadIdx.x - lane) / 32];
  for (unsigned w = 1; w < lanes / 32; ++w) {{
    const {T} other = of_warp[(threadIdx.x - lane) / 32 + w];
    {total} = {combined};
  }}
}}"""


@dataclass(frozen=True)
class Grid:
    blocks: int
    arguments: bytes  # what follows the buffers' addresses


@dataclass(frozen=True)
class Kernel:
    source: str
    buffers: Sequence[Buffer]
    grid: Grid


def write_kernel(flag: Buffer, target: Value, value: Value, inner: int, lanes: int) -> Kernel:
    """The last `inner` axes of `value` are looped over; `target` may lack them, for a reduction.

    Unless `lanes` is 0, that many threads share the last loop: a power of two, up to THREADS.
    """
    reduces = target.ndim < value.ndim
    if reduces:
        target = target.expanded(target.ndim, inner).broadcast(value.shape)
    writer = _Writer(flag, target, inner, cooperates=lanes > 0)
    body, items = writer.body(value.term, reduces), 1 if inner else _ITEMS
    sizes = {
        "BUFFERS": len(writer.buffers),
        "SCALARS": len(writer.scalars),
        "POSITIONS": len(writer.positions),
        "INNER": inner,
        "ITEMS": items,
        "COOPERATES": int(lanes > 0),
    }
    source = "".join(f"#define {name} {size}\n" for name, size in sizes.items())
    grid = derived(_grid, value.shape, inner, lanes, items, writer.positions, writer.scalars)
    return Kernel(source + _PROLOGUE + body + _EPILOGUE, tuple(writer.buffers), grid)


def _grid(
    shape: Sizes,
    inner: int,
    lanes: int,
    items: int,
    positions: Sequence[tuple[int, Sizes]],
    scalars: Sequence[Array],
) -> Grid:
    axes = [(size, tuple(steps[i] for _, steps in positions)) for i, size in enumerate(shape)]
    outer = len(shape) - inner
    merged, count = _merged(axes[:outer]), math.prod(shape[:outer])
    if len(merged) > _MAX_RANK:
        raise Decline(f"a tensor has more than {_MAX_RANK} axes")
    reaches = (
        abs(offset) + sum(abs(step) * (n - 1) for step, n in zip(strides, shape, strict=True))
        for offset, strides in positions
    )
    if max(count, *shape[outer:], *reaches) > MAX_INDEX:
        raise TooLarge(f"a tensor of shape {list(shape)} is too large for one kernel")
    unused = [(1, (0,) * len(positions))] * (_MAX_RANK - len(merged))
    numbers = [count, len(merged), max(lanes, 1).bit_length() - 1]
    numbers += [offset for offset, _ in positions]
    for size, strides in (*axes[outer:], *merged, *unused):
        numbers += [size, *_divider(size), *strides]
    words = b"".join(x.astype(_computed(x.dtype)).tobytes().ljust(8, b"\0") for x in scalars)
    packed = struct.pack(f"{len(numbers)}I", *(number & 0xFFFFFFFF for number in numbers))
    blocks = -(-count // (THREADS // max(lanes, 1) * items))
    return Grid(blocks, words + bytes(8) + packed + bytes(-len(packed) % 8))


def _computed(dtype: DType) -> DType:
    return FLOAT32 if dtype == FLOAT16 else dtype


def _merged(axes: list[tuple[int, Sizes]]) -> list[tuple[int, Sizes]]:
    """From the last to the first, joining neighbours that every position runs through evenly."""
    merged: list[tuple[int, Sizes]] = []
    for size, strides in reversed(axes):
        if merged and strides == tuple(merged[-1][0] * step for step in merged[-1][1]):
            merged[-1] = (merged[-1][0] * size, merged[-1][1])
        elif size > 1:
            merged.append((size, strides))
    return merged


def _divider(size: int) -> tuple[int, int]:
    """For n below 2**31, n // size is ((n * magic >> 32) + n) >> shift."""
    shift = (size - 1).bit_length()
    return (((1 << shift) - size) << 32) // size + 1, shift


def _spelled(code: str, dtype: DType, *operands: str) -> str:
    unsigned = "unsigned long long" if dtype.itemsize == 8 else "unsigned"
    name = C_TYPES[dtype]
    text = code.format(*operands, T=name, U=unsigned, f="" if dtype == FLOAT64 else "f")
    return f"from_half(to_half({text}))" if dtype == FLOAT16 else f"({name})({text})"


def _in_memory(storage: DType) -> str:
    return "unsigned short" if storage in _AS_BITS else C_TYPES[storage]


class _Writer:
    def __init__(self, flag: Buffer, target: Value, inner: int, cooperates: bool) -> None:
        self._target, self._inner, self._cooperates = target, inner, cooperates
        self.buffers = {flag: 0, target.buffer: 1}  # and the number of each
        self.positions: list[tuple[int, Sizes]] = []
        self.scalars: list[Array] = []
        self._numbers: dict[Hashable, int] = {}  # of those two
        self._lines: list[str] = []
        self._totals: dict[Term, str] = {}
        self._names: dict[Term | str, str] = {}  # within the current loop
        self._looping = False

    def body(self, term: Term, reduces: bool) -> str:
        storage = self._target.storage
        kept = _in_memory(storage)
        target = f"(({kept}*)a.buffer[1])"
        convert = f"to_{_AS_BITS[storage]}" if storage in _AS_BITS else ""
        if self._inner:
            self._lines.append("const int u = 0;")
            self._fold_all(term, set())
            self._open(looping=not reduces)
            result, place = self._name(term), self._place(self._target.position)
            condition = "live[u] && lane == 0" if reduces else "live[u]"
            self._lines.append(f"if ({condition}) {target}[{place}] = {convert}({result});\n}}")
        else:
            self._lines.append(f"{kept} results[ITEMS];\nEACH(u, ITEMS) {{")
            result, place = self._name(term), self._place(self._target.position)
            self._lines.append(f"results[u] = {convert}({result});\n}}")
            self._lines.append(f"EACH(u, ITEMS) if (live[u]) {target}[{place}] = results[u];")
        return "\n".join([*self._lines, ""])

    def _open(self, looping: bool) -> None:
        self._names, self._looping = {}, looping
        for axis in range(self._inner if looping else 0):
            start, step = ("lane", "lanes") if axis == self._inner - 1 else ("0", "1")
            i = f"i{axis}"
            self._lines.append(f"for (int {i} = {start}; {i} < a.axis[{axis}].size; {i} += {step})")
        self._lines.append("{")

    def _fold_all(self, term: Term, seen: set[Term]) -> None:
        """Write a loop for each Fold, those that others depend on first."""
        if term in seen:
            return
        seen.add(term)
        for operand in term.operands:
            self._fold_all(operand, seen)
        if not isinstance(term, Fold | Scan):
            return
        total, kind = f"total{len(self._totals)}", C_TYPES[term.dtype]
        self._totals[term] = total
        self._lines.append(f"{kind} {total} = {self._name(term.operands[1])};")
        if isinstance(term, Fold):
            self._open(looping=True)
            step = _spelled(term.code, term.dtype, total, self._name(term.operands[0]))
            self._lines.append(f"{total} = {step};\n}}")
            if self._cooperates:
                combined = _spelled(term.code, term.dtype, total, "other")
                fields = {"T": kind, "total": total, "combined": combined, "warps": THREADS // 32}
                self._lines.append(_ACROSS_LANES.format(**fields))

    def _place(self, position: Position) -> str:
        offset, strides = position.offset, position.strides
        # Offsets that vary meet by chance, as in one step of a loop. Strides seldom do.
        key = ((offset.slot,) if isinstance(offset, Symbol) else offset, *map(current, strides))
        p = self._numbers.setdefault(key, len(self.positions))
        if p == len(self.positions) or self.positions[p][1] != strides:  # which is the guard
            self.positions.append((offset, strides))
        loops = range(self._inner if self._looping else 0)
        return " + ".join([f"at[u][{p}]", *(f"i{i} * a.axis[{i}].stride[{p}]" for i in loops)])

    def _name(self, term: Term) -> str:
        if isinstance(term, Fold):
            return self._totals[term]
        if isinstance(term, Scalar):
            number = term.value
            key = number if isinstance(number, Symbol) else term.dtype.char + number.tobytes().hex()
            if (slot := self._numbers.setdefault(key, len(self.scalars))) == len(self.scalars):
                self.scalars.append(number)
            return f"a.scalar[{slot}].{_computed(term.dtype).name}_"
        if term not in self._names:
            self._names[term] = self._declare(term)
        return self._names[term]

    def _element(self, load: Load) -> tuple[str, DType]:
        storage = Value((), load).storage
        number, index = self.buffers.setdefault(load.buffer, len(self.buffers)), load.operands[0]
        return f"((const {_in_memory(storage)}*)a.buffer[{number}])[{self._name(index)}]", storage

    def _declare(self, term: Term) -> str:
        operands = [] if isinstance(term, Address) else list(map(self._name, term.operands))
        kind, after = C_TYPES[term.dtype], ""
        if isinstance(term, Position):
            text = self._place(term)
        elif isinstance(term, Address):
            assert isinstance(term.operands[0], Load)
            text = f"(long long)&{self._element(term.operands[0])[0]}"
        elif isinstance(term, Load):
            text, storage = self._element(term)
            if storage in _AS_BITS:
                text = f"from_{_AS_BITS[storage]}({text})"
        elif isinstance(term, Scan):
            total = self._totals[term]
            step = f"{total} = {_spelled(term.code, term.dtype, total, operands[0])}"
            text, after = (total, f" {step};") if term.exclusive else (step, "")
        else:
            assert isinstance(term, Formula)
            text = _spelled(term.code, term.dtype, *operands)
        if text not in self._names:
            self._names[text] = f"v{len(self._lines)}"
            self._lines.append(f"  const {kind} {self._names[text]} = {text};{after}")
        return self._names[text]
