"""Embedding bags: a thread adds up one column of one row's vectors."""

from engine.backends.cuda.bags import SUM_BAGS
from engine.backends.cuda.trace import Operand, Trace, rule
from engine.backends.cuda.values import INT64, Value, addresses, formula, scalar
from engine.dtypes import Array
from engine.ir.graph import Node

# Of the column's address, the ids' address, the row's start and end, and the table's two sizes.
_SUM = """[&] {{
    {T} sum = 0;
    for (long long i = {2}; i < {3}; ++i) {{
      const long long id = ((const long long*){1})[i];
      if (!REFUSE(id < 0 || id >= {4})) sum += ((const {T}*){0})[id * {5}];
    }}
    return sum;
  }}()"""
_DIVIDED = {0.0: "{0}", 0.5: "{0} / sqrt{f}(({T}){1})", 1.0: "{0} / {1}"}  # by power


@rule(SUM_BAGS.name, kinds="f")
def sum_bags(t: Trace, node: Node, table: Array, ids: Operand, starts: Operand) -> Value:
    bounds, count = t.dense(starts).expanded(1), starts.shape[0] - 1
    first, end = bounds.part(0, 0, count), bounds.part(0, 1, count)
    places = [addresses(t.dense(operand).row(0)) for operand in (table, ids)]
    sizes = [scalar(size, INT64) for size in table.shape]
    sums = formula(_SUM, *places, first, end, *sizes, dtype=table.dtype)
    length = formula("{1} > {0} ? {1} - {0} : 1", first, end)
    return formula(_DIVIDED[node.attrs["power"]], sums, length)
