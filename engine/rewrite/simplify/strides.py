"""Computes only the pixels that a strided 1x1 window will read.

conv1x1(relu(conv3x3(a) + b), stride=2)  ->  conv1x1(relu(conv3x3(a, stride=2) + b[::2, ::2]))
"""

from engine.ir.decline import Attempt, Decline, in_step
from engine.ir.facts import rank, shape, static_shape
from engine.ir.graph import Graph, Node, Tensor
from engine.ops.core.window_geometry import window_of
from engine.ops.core.windows import Sliding
from engine.rewrite.builder import Builder, Environment, replay

_Strides = tuple[int, ...]
_EVERY: _Strides = (1, 1)
_POINTWISE = {"Add", "Elu", "LeakyRelu", "Mul", "Relu", "Relu6", "Sigmoid", "Sub", "Tanh"}


def hoist_strides(graph: Graph, environment: Environment) -> Graph:
    read, thinned = _pixels_read(graph)
    if not any(node.op == "Convolution" for node in thinned):
        return graph
    originals = iter(graph.nodes)

    def rule(node: Node, builder: Builder) -> Tensor | None:
        original = next(originals)
        if not (original in thinned or any(t.node in thinned for t in original.inputs)):
            return None
        strides = read[original.outputs[0]] if original in thinned else _EVERY
        pairs = list(zip(original.inputs, node.inputs, strict=True))
        if node.op in _POINTWISE:
            inputs = [
                new if old.is_constant or old.node in thinned else _thin(new, strides, builder)
                for old, new in pairs
            ]
            return builder.call(node.op, *inputs, **node.attrs)
        window = window_of(original)
        strides = _EVERY if original.inputs[0].node in thinned else strides
        pads = window.pads_for(window.split(shape(original.inputs[0]))[1])
        sliding = node.attrs["sliding"]._replace(strides=strides, pads=pads)
        return builder.again(node, *node.inputs, sliding=sliding)

    builder = Builder(environment)
    outputs = replay(graph, graph.inputs, builder, rule, refresh=False)
    return Graph(graph.inputs, builder.nodes, outputs).pruned()


def _thin(image: Tensor, strides: _Strides, builder: Builder) -> Tensor:
    """A pool, unlike a slice, keeps a back end's blocked layout."""
    sliding = Sliding(True, strides, _EVERY, ((0, 0), (0, 0)))
    return builder.call("Pool", image, kind="Mean", window=_EVERY, sliding=sliding)


def _pixels_read(graph: Graph) -> tuple[dict[Tensor, _Strides], set[Node]]:
    """The stride at which all consumers read each tensor, and the nodes that can skip the rest."""
    read: dict[Tensor, _Strides] = dict.fromkeys(graph.outputs, _EVERY)
    thinned = set()
    for node in reversed(graph.nodes):
        strides = _EVERY
        with Attempt():
            wanted = read.get(node.outputs[0], _EVERY) if len(node.outputs) == 1 else _EVERY
            if wanted != _EVERY and _can_skip_pixels(node):
                thinned.add(node)
            if node.op in _POINTWISE:
                strides = wanted if node in thinned else _EVERY
            elif _reads_single_pixels(node):
                strides = wanted if node in thinned else window_of(node).strides
        for position, tensor in enumerate(node.inputs):
            mine = strides if position == 0 or node.op in _POINTWISE else _EVERY
            read[tensor] = mine if read.get(tensor, mine) == mine else _EVERY
    return read, thinned


def _can_skip_pixels(node: Node) -> bool:
    (result,) = node.outputs
    if result.dtype != "float32":
        return False
    if node.op == "Convolution":
        window = window_of(node)
        # A stride would hide the error for an image that is smaller than the window.
        fits = window.pads is None or all(
            (size if isinstance(size, int) else 1) + sum(pads) >= span
            for size, pads, span in in_step(shape(node.inputs[0])[1:3], window.pads, window.sizes)
        )
        plain = window.channels_last and window.strides == window.dilations == _EVERY
        return plain and fits and rank(node.inputs[0]) == 4
    return node.op in _POINTWISE and all(
        set(static_shape(t)[-3:-1]) <= {1} if t.is_constant else shape(t) == shape(result)
        for t in node.inputs
    )


def _reads_single_pixels(node: Node) -> bool:
    if node.op not in ("Convolution", "Pool") or rank(node.inputs[0]) != 4:
        raise Decline
    window = window_of(node)
    unpadded = window.pads in (None, ((0, 0), (0, 0)))
    return window.channels_last and window.sizes == _EVERY and unpadded
