"""The checks that a JAX export makes of its inputs' shapes."""

import re

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import SHARED, State
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import require
from engine.ir.facts import one_size
from engine.ir.graph import Node
from engine.ir.op import Effect
from engine.ops.registry import op
from engine.ops.rules.kinds import UNARY


def _assertion_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    """All that may be asked of the batch's size is what every request in one has: a row."""
    if states[0] is not SHARED:
        require(one_size(node.inputs[0]) == dims.derived(">=", analysis.batch, 1))
    return SHARED


@op("ShapeAssertion", schema="", effect=Effect.CHECKS, rows=[_assertion_rows])
def shape_assertion(holds: Array, *details: Array, message: str) -> None:
    if not holds:
        shown = {str(number): str(detail) for number, detail in enumerate(details)}
        raise InvalidInput(re.sub(r"\{(\d+)\}", lambda m: shown.get(m[1], m[0]), message))


@op("AfterChecks", schema="", effect=Effect.CHECKS, like=UNARY)
def after_checks(x: Array) -> Array:
    """Nodes with effects keep their order, so what reads this runs after the earlier checks."""
    return x
