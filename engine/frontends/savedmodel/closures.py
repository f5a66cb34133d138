"""Makes If and While nodes of nodes that refer freely to the tensors around them."""

from collections.abc import Sequence
from typing import NamedTuple

from engine.ir.graph import EVERY_OUTPUT, Graph, Node, Tensor, make_input
from engine.ops.registry import get_op


class Block(NamedTuple):
    nodes: Sequence[Node]
    outputs: Sequence[Tensor]


def _captured(blocks: Sequence[Block], parameters: Sequence[Tensor] = ()) -> list[Tensor]:
    inner = {node for block in blocks for node in block.nodes} | {t.node for t in parameters}
    used = [t for block in blocks for node in block.nodes for t in node.inputs]
    used += [tensor for block in blocks for tensor in block.outputs]
    return [t for t in dict.fromkeys(used) if t.node not in inner and not t.is_constant]


def _closed(block: Block, parameters: Sequence[Tensor]) -> Graph:
    inputs = [make_input(tensor.node.name, tensor.dtype) for tensor in parameters]
    moved, nodes = dict(zip(parameters, inputs, strict=True)), []
    for old in block.nodes:
        arguments = [moved.get(tensor, tensor) for tensor in old.inputs]
        nodes.append(old.copy(arguments))
        nodes[-1].serves = EVERY_OUTPUT
        moved.update(zip(old.outputs, nodes[-1].outputs, strict=True))
    return Graph(inputs, nodes, [moved.get(tensor, tensor) for tensor in block.outputs]).pruned()


def make_if(name: str, predicate: Tensor, then: Block, otherwise: Block, serves: int) -> Node:
    captured = _captured([then, otherwise])
    attrs = {
        "then_branch": _closed(then, captured),
        "else_branch": _closed(otherwise, captured),
        "Tin": tuple(tensor.dtype for tensor in captured),
        "Tout": tuple(tensor.dtype for tensor in then.outputs),
    }
    return Node(get_op("If"), name, [predicate, *captured], attrs, attrs["Tout"], serves)  # type: ignore[arg-type]


def make_while(
    name: str,
    initial: Sequence[Tensor],
    parameters: Sequence[Tensor],
    cond: Block,
    body: Block,
    serves: int,
) -> Node:
    """The node's first outputs are the last values of `parameters`."""
    captured = _captured([cond, body], parameters)
    every = [*parameters, *captured]
    dtypes = tuple(tensor.dtype for tensor in every)
    attrs = {
        "cond": _closed(cond, every),
        "body": _closed(Block(body.nodes, [*body.outputs, *captured]), every),
        "T": dtypes,
    }
    return Node(get_op("While"), name, [*initial, *captured], attrs, dtypes, serves)
