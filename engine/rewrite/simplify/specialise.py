"""Carries what is known about a graph's inputs through it, and into its branches and loops."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from engine.dtypes import VARIANT
from engine.ir import dims
from engine.ir.decline import Decline
from engine.ir.dims import Shape
from engine.ir.graph import Graph, Node, Tensor, make_input
from engine.ir.loops import Loop
from engine.ops.control.control_flow import chosen_case, is_true
from engine.ops.lists.shape_rules import Facts, facts_of, list_shape
from engine.rewrite.builder import Builder, Environment, replay
from engine.rewrite.simplify.counted_loops import as_for_loop
from engine.rewrite.simplify.dataset_functions import specialise_functions


def specialise(graph: Graph, arguments: Sequence[Tensor], environment: Environment) -> Graph:
    """`arguments` are new inputs, or constants: the result has no input for those."""
    builder = Builder(environment)
    outputs = replay(graph, arguments, builder, _simplify)
    inputs = [tensor for tensor in arguments if tensor.is_input]
    return Graph(inputs, builder.nodes, outputs).pruned()


def _simplify(node: Node, builder: Builder) -> Sequence[Tensor] | Tensor | None:
    if node.op in ("If", "Case"):
        return _conditional(node, builder)
    if node.op in ("While", "For"):
        return _loop(node, builder)
    if "Dataset" in node.op and node.subgraphs():
        return specialise_functions(node, builder, specialise)
    if node.op == "EnsureShape" and node.inputs[0].shape == node.attrs["shape"] == ():
        return node.inputs[0]  # a TF1 predicate, which may be a constant or a loop's condition
    if node.op == "Check" and node.inputs[0].rank == node.attrs["rank"]:
        return node.inputs[0]
    if node.op in ("AddN", "Conj", "ZerosLike") and node.dtypes[0] == VARIANT:
        return builder.call(f"Variant{node.op}", *node.inputs)
    if node.op == "AssignVariableOp" and _is_frozen(node.inputs[0], builder.environment):
        return []  # nothing would ever see the new value
    if node.op == "ResourceGather" and node.attrs["batch_dims"] >= 0:
        batch_dims = node.attrs["batch_dims"]
        axis = builder.constant(batch_dims, "int32")
        table = _read(node, builder)
        return builder.call("Gather", table, node.inputs[1], axis, batch_dims=batch_dims)
    if node.op == "ResourceGatherNd":
        return builder.call("GatherNd", _read(node, builder), node.inputs[1])
    return None


def _is_frozen(handle: Tensor, environment: Environment) -> bool:
    written = environment.written
    return written is not None and handle.is_constant and handle.value not in written


def _read(node: Node, builder: Builder) -> Tensor:
    return builder.add("ReadVariableOp", node.inputs[:1], {"dtype": node.dtypes[0]}, node.dtypes)[0]


def _parameter(outer: Tensor, shape: Shape | None, invariant: bool) -> Tensor:
    """What a subgraph sees of a tensor that is passed to it."""
    if invariant and outer.is_constant:
        return outer
    inner = make_input(outer.node.name, outer.dtype, shape)
    inner.symbolic_value = outer.symbolic_value if invariant else None
    return inner


def _conditional(node: Node, builder: Builder) -> Sequence[Tensor]:
    selector, *arguments = node.inputs
    if selector.is_constant and not selector.value.ndim:
        if node.op == "If":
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
    loop, environment = Loop(node), builder.environment
    variables = loop.variables
    newest = dims.symbols(dims.unknown())[0].serial

    def is_steady(size: dims.Dim) -> bool:
        """Symbols that are made from here on may differ from one iteration to the next."""
        return all(root.serial < newest for root in dims.roots(size))

    def parameters() -> list[Tensor]:
        triples = zip(variables, assumed, invariant, strict=True)
        return [
            _parameter(v.initial, list_shape(held) if isinstance(held, Facts) else held, fixed)
            for v, held, fixed in triples
        ]

    # Assume that each variable keeps its first shape, and give up what the body disproves.
    invariant = [variable.is_invariant for variable in variables]
    assumed: list[Any] = [facts_of(v.initial) or v.initial.shape for v in variables]
    loosened: set[dims.Dim] = set()
    while True:
        index = [make_input("index", loop.index.dtype, ())] if loop.index else []
        body = specialise(loop.body, index + parameters(), environment)
        held = [
            _holding(before, after.shape, loosened)
            if not isinstance(before, Facts)
            else (facts := facts_of(after)) and before.joined(facts.keeping(is_steady))
            for before, after in zip(assumed, body.outputs, strict=True)
        ]
        if held == assumed:
            break
        assumed = held

    carried = [i for i, v in enumerate(variables) if not (invariant[i] and v.initial.is_constant)]
    inputs = [variables[i].initial for i in carried]
    attrs = {
        **node.attrs,
        "body": Graph(body.inputs, body.nodes, [body.outputs[i] for i in carried]),
        "T": tuple(tensor.dtype for tensor in inputs),
    }
    if node.op == "While":
        attrs["cond"] = specialise(node.attrs["cond"], parameters(), environment)
    narrowed = node.copy([*loop.bounds, *inputs], attrs, attrs["T"])
    outputs = [variable.initial for variable in variables]
    for position, result in zip(carried, _emit_loop(narrowed, builder), strict=True):
        if not invariant[position]:
            outputs[position] = result
    return outputs


def _emit_loop(node: Node, builder: Builder) -> Sequence[Tensor]:
    if node.op == "While":
        with suppress(Decline):
            return as_for_loop(node, builder)
    builder.infer(node)
    return builder.emit(node)


def _holding(assumed: Shape | None, found: Shape | None, loosened: set[dims.Dim]) -> Shape | None:
    if assumed is None or found is None or len(assumed) != len(found):
        return None
    held = []
    for before, after in zip(assumed, found, strict=True):
        if before != after and before not in loosened:
            loosened.add(before := dims.unknown())
        held.append(before)
    return tuple(held)
