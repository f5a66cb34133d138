"""Computes only the step that is read: a classifier's first token, or a decoder's last.

dense(attention(q, k, v) + x)[:, 0]  ->  dense(attention(q[:, :1], k, v) + x[:, :1])[:, 0]
"""

from typing import NamedTuple

from engine.ir import dims
from engine.ir.decline import Attempt, Decline, require
from engine.ir.facts import integer, rank, shape
from engine.ir.graph import Graph, Node, Tensor
from engine.ops.rules.views import RESHAPES, gather_axes, permutation
from engine.rewrite.builder import Builder, Environment, replay
from engine.rewrite.operands import keeps_count, reshaped, sliced_axis

_POINTWISE = {
    "Add", "Div", "Elu", "Gelu", "LeakyRelu", "Mul", "Neg", "Relu", "Relu6", "Select", "Sigmoid",
    "Sub", "Tanh",
}  # fmt: skip


class _Step(NamedTuple):
    axis: int
    position: int
    must_exist: bool  # a slice past the end is empty, where an index is an error


_Reads = list[_Step | None]  # of each input of a node; None: all of it


def hoist_steps(graph: Graph, environment: Environment) -> Graph:
    shortened, readers = _shortened(graph)
    bodies = {old: hoist_steps(old, environment) for n in graph.nodes for old in n.subgraphs()}
    if not shortened and all(old is new for old, new in bodies.items()):
        return graph
    originals = iter(graph.nodes)

    def rule(node: Node, builder: Builder) -> Tensor | list[Tensor] | None:
        original = next(originals)
        if original in shortened:
            inputs = [
                _taken(new, step, builder) if step and old.node not in shortened else new
                for old, new, step in zip(
                    original.inputs, node.inputs, shortened[original][1], strict=True
                )
            ]
            if node.op in RESHAPES:
                return _reshaped_step(original, *shortened[original], inputs[0], builder)
            return builder.again(node, *inputs)
        if original in readers and original.inputs[0].node in shortened:
            step, source = readers[original], node.inputs[0]
            return _squeezed(source, step.axis, builder) if step.must_exist else source
        if any(bodies[old] is not old for old in node.subgraphs()):
            changed = node.copy(node.inputs, node.map_subgraphs(bodies.__getitem__))
            builder.infer(changed)
            return list(builder.emit(changed))
        return None

    builder = Builder(environment)
    outputs = replay(graph, graph.inputs, builder, rule, refresh=False)
    return Graph(graph.inputs, builder.nodes, outputs).pruned()


def _shortened(graph: Graph) -> tuple[dict[Node, tuple[_Step, _Reads]], dict[Node, _Step]]:
    """The nodes that can compute one step alone, and those that pick a step."""
    read: dict[Tensor, _Step | None] = dict.fromkeys(graph.outputs)
    able, readers = {}, {}
    for node in reversed(graph.nodes):
        reads: _Reads = [None] * len(node.inputs)
        with Attempt():
            if node.op in ("Gather", "StridedSlice"):
                reads[0] = readers[node] = _picked(node)
            elif len(node.outputs) == 1 and (step := read.get(node.outputs[0])):
                reads = _reads_for(node, step)
                able[node] = step, reads
        for tensor, mine in zip(node.inputs, reads, strict=True):
            read[tensor] = mine if read.get(tensor, mine) == mine else None
    shortened: dict[Node, tuple[_Step, _Reads]] = {}
    for node in reversed(able):  # ahead of the first product, a slice would save next to nothing
        if node.op == "Dot" or any(tensor.node in shortened for tensor in node.inputs):
            shortened[node] = able[node]
    return shortened, readers


def _picked(node: Node) -> _Step:
    if node.op == "Gather":
        (axis, _), item = gather_axes(node), node.inputs[1]
        require(rank(item) == 0 and integer(item) >= 0)
        step = _Step(axis, integer(item), True)
    else:
        axis, item = sliced_axis(node)
        is_index = not isinstance(item, slice)
        index = item if is_index else item.start or 0
        require(isinstance(index, int))
        require(is_index or (item.stop, item.step) == (index + 1 or None, 1))
        step = _Step(axis, index, is_index)
    size = shape(node.inputs[0])[axis]
    require(not isinstance(size, int) or size > max(1, step.position, -1 - step.position))
    return step


def _reads_for(node: Node, step: _Step) -> _Reads:
    result, first = node.outputs[0], node.inputs[0]
    sizes, from_end = shape(result), step.axis - rank(result)
    require(result.dtype.kind == "f")
    if node.op in _POINTWISE:
        return [_broadcast_read(tensor, step, from_end, sizes[step.axis]) for tensor in node.inputs]
    if node.op in ("LayerNorm", "Softmax") and from_end != -1:
        axis = step.axis
    elif node.op == "Dot" and not node.attrs["transposes"][0]:
        require(from_end == -2 or (from_end < -2 and rank(node.inputs[1]) == 2))
        axis = rank(first) + from_end
    elif node.op == "Transpose":
        axis = permutation(node)[step.axis]
    elif keeps_count(node):
        given, before = shape(first), dims.product(sizes[: step.axis])
        require(all(isinstance(size, int) or size in given for size in sizes))
        kept = [(dims.product(given[:axis]), size) for axis, size in enumerate(given)]
        require((before, sizes[step.axis]) in kept)
        axis = kept.index((before, sizes[step.axis]))
        others = [size for size in sizes if not isinstance(size, int)]
        require(len(set(others)) == len(others))
    else:
        raise Decline
    return [step._replace(axis=axis), *[None] * (len(node.inputs) - 1)]


def _broadcast_read(operand: Tensor, step: _Step, from_end: int, size: dims.Dim) -> _Step | None:
    axis = rank(operand) + from_end
    if axis < 0 or shape(operand)[axis] == 1:
        return None
    require(shape(operand)[axis] == size)  # or slices would hide that the sizes differ
    return step._replace(axis=axis)


def _reshaped_step(
    node: Node, step: _Step, reads: _Reads, source: Tensor, builder: Builder
) -> Tensor:
    assert reads[0]
    renamed = dict(zip(shape(node.inputs[0]), shape(source), strict=True))
    sizes = [size if isinstance(size, int) else renamed[size] for size in shape(node.outputs[0])]
    sizes[step.axis] = shape(source)[reads[0].axis]
    return reshaped(builder, source, [[size] for size in sizes], [source])


def _taken(tensor: Tensor, step: _Step, builder: Builder) -> Tensor:
    """With the step's axis kept."""
    bit = 1 << step.axis
    begin, end = ([0] * step.axis + [bound] for bound in (step.position, step.position + 1))
    taken = builder.call(
        "StridedSlice",
        tensor,
        *(builder.constant(vector, "int64") for vector in (begin, end, [1] * len(end))),
        begin_mask=bit - 1,
        end_mask=bit - 1 | bit * (step.position == -1),
        shrink_axis_mask=bit * step.must_exist,
    )
    if not step.must_exist:
        return taken
    return builder.call("ExpandDims", taken, builder.constant(step.axis, "int32"))


def _squeezed(tensor: Tensor, axis: int, builder: Builder) -> Tensor:
    return builder.call("Squeeze", tensor, squeeze_dims=(axis,))
