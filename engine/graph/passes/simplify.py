"""Carries what is known about a graph's inputs through it, and into its branches and loops."""

from collections.abc import Sequence

from engine.graph import dims
from engine.graph.build import Builder, Environment, replay
from engine.graph.dims import Shape
from engine.graph.families import CASES, IFS, WHILES
from engine.graph.ir import INPUT, Graph, Node, Tensor, make_input
from engine.ops.control_flow import chosen_case, is_true


def specialise(graph: Graph, arguments: Sequence[Tensor], environment: Environment) -> Graph:
    """`arguments` are new inputs, or constants: the result has no input for those."""
    builder = Builder(environment)
    outputs = replay(graph, arguments, builder, _simplify)
    inputs = [tensor for tensor in arguments if tensor.node.op == INPUT]
    return Graph(inputs, builder.nodes, outputs).pruned()


def _simplify(node: Node, builder: Builder) -> Sequence[Tensor] | Tensor | None:
    if node.op in IFS | CASES:
        return _conditional(node, builder)
    if node.op in WHILES:
        return _loop(node, builder)
    if node.op == "ResourceGather" and node.attrs["batch_dims"] >= 0:
        batch_dims = node.attrs["batch_dims"]
        axis = builder.constant(batch_dims, "int32")
        table = _read(node, builder)
        return builder.call("GatherV2", table, node.inputs[1], axis, batch_dims=batch_dims)
    if node.op == "ResourceGatherNd":
        return builder.call("GatherNd", _read(node, builder), node.inputs[1])
    return None


def _read(node: Node, builder: Builder) -> Tensor:
    return builder.add("ReadVariableOp", node.inputs[:1], {"dtype": node.dtypes[0]}, node.dtypes)[0]


def _parameter(outer: Tensor, shape: Shape | None, invariant: bool) -> Tensor:
    """What a subgraph sees of a tensor that is passed to it."""
    if invariant and outer.is_constant:
        return outer
    inner = make_input(outer.node.name, outer.dtype, shape)
    inner.content = outer.content if invariant else None
    return inner


def _conditional(node: Node, builder: Builder) -> Sequence[Tensor]:
    selector, *arguments = node.inputs
    if selector.is_constant and not selector.value.ndim:
        if node.op in IFS:
            taken = node.attrs["then_branch" if is_true(selector.value) else "else_branch"]
        else:
            taken = node.attrs["branches"][chosen_case(selector.value, len(node.subgraphs()))]
        return replay(taken, arguments, builder, _simplify)

    def narrowed(branch: Graph) -> Graph:
        parameters = [_parameter(tensor, tensor.shape, invariant=True) for tensor in arguments]
        return specialise(branch, parameters, builder.environment)

    passed = [tensor for tensor in arguments if not tensor.is_constant]
    attrs = node.map_subgraphs(narrowed) | {"Tin": tuple(tensor.dtype for tensor in passed)}
    return builder.add(node.op, [selector, *passed], attrs, node.dtypes)


def _loop(node: Node, builder: Builder) -> Sequence[Tensor]:
    body, environment = node.attrs["body"], builder.environment
    invariant = [before is after for before, after in zip(body.inputs, body.outputs, strict=True)]
    shapes = [tensor.shape for tensor in node.inputs]

    def parameters() -> list[Tensor]:
        return list(map(_parameter, node.inputs, shapes, invariant))

    # Assume that each variable keeps its first shape, and give up what the body disproves.
    loosened: set[dims.Dim] = set()
    while True:
        narrowed = specialise(body, parameters(), environment)
        held = [
            _holding(s, t.shape, loosened) for s, t in zip(shapes, narrowed.outputs, strict=True)
        ]
        if held == shapes:
            break
        shapes = held

    carried = [i for i, t in enumerate(node.inputs) if not (invariant[i] and t.is_constant)]
    attrs = {
        **node.attrs,
        "cond": specialise(node.attrs["cond"], parameters(), environment),
        "body": Graph(narrowed.inputs, narrowed.nodes, [narrowed.outputs[i] for i in carried]),
        "T": tuple(node.dtypes[i] for i in carried),
    }
    results = builder.add(node.op, [node.inputs[i] for i in carried], attrs, attrs["T"])
    outputs = list(node.inputs)
    for position, result in zip(carried, results, strict=True):
        if not invariant[position]:
            outputs[position] = result
    return outputs


def _holding(assumed: Shape | None, found: Shape | None, loosened: set[dims.Dim]) -> Shape | None:
    if assumed is None or found is None or len(assumed) != len(found):
        return None
    held = []
    for before, after in zip(assumed, found, strict=True):
        if before != after and before not in loosened:
            loosened.add(before := dims.unknown())
        held.append(before)
    return tuple(held)
