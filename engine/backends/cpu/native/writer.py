"""Adds our ops, and their weights, to a region's ONNX graph."""

from collections.abc import Callable, Sequence

from engine.backends.cpu.lowering import FLOAT32, Lowering, Operand
from engine.backends.cpu.native import packing
from engine.backends.cpu.native.narrowed import narrowed_weights
from engine.backends.cpu.onnx_graph import OnnxNode, Value
from engine.dtypes import Array
from engine.ir.dims import Shape
from engine.ir.facts import constant
from engine.ir.graph import Tensor
from engine.ir.narrowing import Narrowing
from native.binding import DOMAIN, Library, Settings

_MAX_TABLE_BYTES = 128 << 20


class Writer:
    def __init__(self, g: Lowering, library: Library, threads: int, stop: Value | None) -> None:
        self.g, self.library, self._threads, self._stop = g, library, threads, stop
        self.table_bytes_left = _MAX_TABLE_BYTES  # for products that are worked out at the load
        self._weights: dict[tuple[Tensor, object], Value] = {}
        self._narrowed: dict[object, tuple[int, Value, tuple[Value | None, ...]]] = {}

    def op(
        self,
        op: str,
        settings: Settings,
        inputs: Sequence[Operand],
        shapes: Sequence[Shape | None],
    ) -> list[Value]:
        values = [None if operand is None else self.g.value(operand) for operand in inputs]
        outputs = [Value(FLOAT32, shape=sizes) for sizes in shapes]
        head = self.g.ints([self._threads, *self.library.packed(op, settings)])
        self.g.nodes.append(OnnxNode(f"{DOMAIN}.{op}", [head, self._stop, *values], outputs, {}))
        return outputs

    def padded(self, array: Array | None) -> Value | None:
        return None if array is None else self.g.constant(packing.padded(array, self.library))

    def narrowed(
        self, tensor: Tensor, is_flipped: bool, narrowing: Narrowing
    ) -> tuple[int, Value, tuple[Value | None, ...]]:
        """A layer's instructions, its weights and its further inputs."""
        key = tensor, is_flipped, narrowing
        if key not in self._narrowed:
            weights = constant(tensor).T if is_flipped else constant(tensor)
            instructions, strips, extras = narrowed_weights(weights, narrowing, self.library)
            values = tuple(None if array is None else self.g.constant(array) for array in extras)
            self._narrowed[key] = instructions, self.g.constant(strips), values
        return self._narrowed[key]

    def packed(self, tensor: Tensor, pack: Callable[[Array, Library], Array]) -> Value:
        """Weights that several layers share are stored once."""
        if (tensor, pack) not in self._weights:
            self._weights[tensor, pack] = self.g.constant(pack(constant(tensor), self.library))
        return self._weights[tensor, pack]
