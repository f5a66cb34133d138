"""Tables that no request changes, each in one flat block of bytes."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from engine import limits
from engine.backends.host.library import prepare
from engine.dtypes import STRING, VARIANT, Array, DType
from engine.errors import InvalidInput
from engine.ir.decline import require
from engine.ops.state.table_types import DenseTable, StaticTable, Table
from native import host_ops


@dataclass(frozen=True)
class PackedTable:
    block: Array
    count: int
    key_dtype: DType
    value_dtype: DType

    def find(self, keys: Array, default: Array) -> Array:
        dtypes = [VARIANT, self.key_dtype, self.value_dtype]
        (found,) = self._run("FindPacked", dtypes, [None, keys.ravel(), default], dtypes[2:])
        return found.reshape(keys.shape)

    def export(self) -> list[Array]:
        return self._run("UnpackTable", [], [], [self.key_dtype, self.value_dtype])

    def _run(self, op: str, dtypes: list[DType], inputs: list[Any], made: list[DType]) -> Any:
        kernel, slots = prepare(op, {"block": self.block}, dtypes, made), range(len(dtypes + made))
        reads, writes = slots[: len(dtypes)], slots[len(dtypes) :]
        instruction = kernel, _too_large, reads, writes, made, ()
        program = host_ops.link(dtypes, len(slots), (), [instruction], writes)
        return host_ops.run(program, limits.max_tensor_bytes, inputs)[0] or _too_large()


def _too_large(*_: object) -> NoReturn:
    raise InvalidInput(f"A table's values exceed max_tensor_bytes ({limits.max_tensor_bytes}).")


def packed(table: Table) -> PackedTable:
    """The table then keeps its entries in this form alone."""
    if not isinstance(table.packed, PackedTable):
        require(
            not isinstance(table, DenseTable) and not table.value_shape, "its entries are vectors"
        )
        require(table.size or not isinstance(table, StaticTable), "it is not initialised")
        require(table.key_dtype == STRING or table.key_dtype.kind == "i")
        keys, values = table.export()
        block = host_ops.pack_table((keys, keys.dtype), (values, values.dtype))
        table.packed = PackedTable(
            np.frombuffer(block, np.uint8), len(keys), keys.dtype, values.dtype
        )
        table.entries = {}
    return table.packed
