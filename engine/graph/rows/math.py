"""Rows through element-wise ops, reductions, products and windows."""

from dataclasses import replace

from engine.graph import families
from engine.graph.ir import Node, Tensor
from engine.graph.rows.flow import SHARED, SIZES, Flow, Rows, State, Whole, rows_of
from engine.graph.rows.kinds import Entries, rule
from engine.graph.shapes.math import MAPS, einsum_labels, reduced_axes, transposes
from engine.graph.shapes.registry import axis_index, integer, rank, require, shape, sizes
from engine.graph.window import window_of

# A bound on a batch's extreme holds if and only if it holds for each row's.
_BOUNDS = {
    "Less": ([Whole.LARGEST, SHARED], [SHARED, Whole.SMALLEST]),
    "Greater": ([Whole.SMALLEST, SHARED], [SHARED, Whole.LARGEST]),
}


@rule(*families.UNARY, *MAPS)
def unary(node: Node, states: list[State], _flow: Flow) -> State:
    return rows_of(states)


def aligned(tensors: list[Tensor], states: list[State], result_rank: int) -> Rows:
    """Rows of operands that are broadcast against each other."""
    pairs = list(zip(tensors, states, strict=True))
    (rows,) = {
        replace(state, axis=state.axis + result_rank - rank(tensor))
        for tensor, state in pairs
        if isinstance(state, Rows)
    }
    for tensor, state in pairs:
        axis = rows.axis - result_rank + rank(tensor)
        require(
            isinstance(state, Rows) or (state is SHARED and (axis < 0 or shape(tensor)[axis] == 1))
        )
    sizes = {shape(t)[s.axis] for t, s in pairs if isinstance(s, Rows)}
    require(isinstance(rows, Entries) or len(sizes) == 1)
    return rows


@rule(*families.BROADCASTING, "Betainc", "Substr")
def broadcasting(node: Node, states: list[State], _flow: Flow) -> State:
    if states in _BOUNDS.get(node.op.removesuffix("Equal"), ()):
        return Whole.ALL
    if node.op == "LogicalAnd" and set(states) <= {SHARED, Whole.ALL}:
        return Whole.ALL
    return aligned(list(node.inputs), states, rank(node.outputs[0]))


@rule("Select")
def select(node: Node, states: list[State], _flow: Flow) -> State:
    condition, then, otherwise = states
    require(isinstance(then, Rows) and then == otherwise)
    spans_rows = rank(node.inputs[0]) > then.axis
    require(condition == (then if spans_rows else SHARED))
    return then


@rule("BiasAdd", "BiasAddV1")
def bias_add(node: Node, states: list[State], _flow: Flow) -> State:
    channels = 1 if node.attrs.get("data_format") == "NCHW" else rank(node.inputs[0]) - 1
    require(rows_of(states).axis != channels)
    return states[0]


@rule(*families.LAST_AXIS, "TopKV2")
def along_last_axis(node: Node, states: list[State], _flow: Flow) -> State:
    require(rows_of(states).axis < rank(node.inputs[0]) - 1)
    return states[0]


@rule(*families.SCANS)
def scan(node: Node, states: list[State], _flow: Flow) -> State:
    require(rows_of(states).axis != axis_index(integer(node.inputs[1]), rank(node.inputs[0])))
    return states[0]


@rule(*families.REDUCTIONS, "ArgMax", "ArgMin")
def reduction(node: Node, states: list[State], _flow: Flow) -> State:
    if node.op == "All" and states == [Whole.ALL, SHARED]:
        return Whole.ALL
    rows, axes = rows_of(states), reduced_axes(node)
    if rows.axis in axes:
        require(node.op in ("All", "Max", "Min") and node.dtypes[0].kind in "biu")
        return {"All": Whole.ALL, "Max": Whole.LARGEST, "Min": Whole.SMALLEST}[node.op]
    dropped = 0 if node.attrs.get("keep_dims") else sum(axis < rows.axis for axis in axes)
    return replace(rows, axis=rows.axis - dropped)


def _contraction(node: Node, states: list[State], inputs: list[str], output: str) -> State:
    """Rows survive if they carry one label, which is kept, and on which nothing else varies."""
    pairs = list(zip(inputs, states, strict=True))
    ((label, rows),) = {(ls[s.axis], replace(s, axis=0)) for ls, s in pairs if isinstance(s, Rows)}
    for tensor, (labels, state) in zip(node.inputs, pairs, strict=True):
        require(labels.count(label) <= 1)
        if not isinstance(state, Rows):
            require(state is SHARED)
            require(label not in labels or shape(tensor)[labels.index(label)] == 1)
    return replace(rows, axis=output.index(label))


@rule("MatMul", *families.BATCH_MATMULS)
def matmul(node: Node, states: list[State], _flow: Flow) -> State:
    batch = "".join(map(chr, range(rank(node.outputs[0]) - 2)))
    inputs = [
        batch[len(batch) + 2 - rank(tensor) :] + (matrix[::-1] if flipped else matrix)
        for tensor, matrix, flipped in zip(node.inputs, ("mk", "kn"), transposes(node), strict=True)
    ]
    return _contraction(node, states, inputs, batch + "mn")


@rule("Einsum")
def einsum(node: Node, states: list[State], _flow: Flow) -> State:
    return _contraction(node, states, *einsum_labels(node))


@rule(
    *families.CONVOLUTIONS, *families.POOLS, *families.RESIZES,
    "DepthToSpace", "Dilation2D", "ExtractImagePatches", "ScaleAndTranslate", "SpaceToDepth",
)  # fmt: skip
def per_image(node: Node, states: list[State], _flow: Flow) -> State:
    if node.op in families.POOLS:
        window_of(node)
    require(rows_of(states).axis == 0)
    return states[0]


@rule(*families.TRANSPOSED_CONVOLUTIONS)
def transposed_convolution(node: Node, states: list[State], flow: Flow) -> State:
    rows, asked = rows_of(states, 2, (SHARED, SIZES)), sizes(node.inputs[0])
    require(rows.axis == 0 and states[1] is SHARED and flow.is_shared(*shape(node.outputs[0])[1:]))
    require(len(asked) < rank(node.outputs[0]) or asked[0] == shape(node.inputs[2])[0])
    return rows


@rule(*families.BATCH_NORMS)
def batch_norm(node: Node, states: list[State], flow: Flow) -> State:
    require(not node.attrs["is_training"] and rows_of(states).axis == 0)
    return [states[0]] + [SHARED] * (len(node.outputs) - 1)


@rule("Assert")
def assertion(_node: Node, states: list[State], _flow: Flow) -> State:
    require(states[0] in (SHARED, Whole.ALL))  # a batch that fails is rerun in parts
    return SHARED


@rule("Print")
def print_(_node: Node, states: list[State], _flow: Flow) -> State:
    require(states[0] is not SIZES)
    return states[0]
