"""Turns a plan into one native program. A step without a native kernel calls back into Python."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from engine import limits
from engine.backends.host.costs import most_items
from engine.backends.host.library import native_ops, prepare
from engine.backends.host.program import Instruction, assemble
from engine.backends.host.rules import NAME, kernel_for
from engine.dtypes import VARIANT
from engine.errors import InvalidInput
from engine.ir.graph import Graph, Node, Tensor, make_constant
from engine.ir.op import Effect, Runner
from engine.ir.weights import WeightStore
from engine.ops.binding import bind
from engine.ops.context import Context
from engine.runtime.placement import Placement
from engine.runtime.plan import REFERENCE, Plan, Step
from native import host_ops

_BODIES = {
    "If": ("then_branch", "else_branch"),
    "Case": ("branches",),
    "While": ("cond", "body"),
    "For": ("body",),
}
_NO_LIMIT = 1 << 62
_BRIEF_WORK = 1_000_000  # about a millisecond


class Linked(NamedTuple):
    run: Runner
    plan: Plan  # with the steps that run here marked
    # Where the plan needs no Python and has no effects: it answers soon, or else gives None.
    try_briefly: Callable[..., Sequence[Any] | None] | None = None


def link(plan: Plan, context: Context, store: WeightStore, placement: Placement) -> Linked:
    linker = _Linker(context, store, placement, plan)
    program, described = linker.program(plan)

    def try_briefly(*inputs: Any) -> Sequence[Any] | None:
        return host_ops.run(program, limits.max_tensor_bytes, inputs, _BRIEF_WORK)[0]

    run = linker.runner(program, plan) if linker.has_kernels else plan
    return Linked(run, described, try_briefly if linker.is_self_contained else None)


class _Linker:
    def __init__(
        self, context: Context, store: WeightStore, placement: Placement, plan: Plan
    ) -> None:
        self._context, self._store, self._placement = context, store, placement
        self.has_kernels = False
        nodes = list(Graph((), [node for step in plan.steps for node in step.nodes], ()).walk())
        self._writes = any(Effect.WRITES in node.effect for node in nodes)
        lasting = Effect.RANDOM | Effect.READS | Effect.WRITES
        self.is_self_contained = not any(node.effect & lasting for node in nodes)
        # Python cannot read our lists, so either all their ops run here or none does. An error in
        # one is found by running the plan again, which must not repeat a write.
        self._has_lists = not self._writes and not any(map(_is_list, (*plan.inputs, *plan.outputs)))
        self._has_lists &= all(map(self._keeps_lists_native, nodes))

    def _keeps_lists_native(self, node: Node) -> bool:
        passed_on = [tensor for graph in node.subgraphs() for tensor in graph.outputs]
        constants = [t for t in (*node.inputs, *passed_on) if t.is_constant and t.dtype == VARIANT]
        if not all(_constant_list(tensor)[0] for tensor in constants):
            return False
        return (
            node.op in _BODIES or not _touches_lists(node) or bool(kernel_for(node, self._context))
        )

    def runner(self, program: Any, plan: Runner) -> Runner:
        placement, writes = self._placement, self._writes

        def run(*inputs: Any) -> Sequence[Any]:
            results, refusals = host_ops.run(program, limits.max_tensor_bytes, inputs)
            if results is None:
                if writes:
                    raise InvalidInput(
                        f"The call needs more than max_tensor_bytes ({limits.max_tensor_bytes})."
                    )
                results, refusals = plan(*inputs), 1
            if refusals:  # if NumPy had refused them too, it was a bad request
                placement.left_cpu("inputs", "the values are unusual")
            return results

        return run

    def program(self, plan: Plan) -> tuple[Any, Plan]:
        linked = list(map(self._step, plan.steps))
        instructions = [instruction for instruction, _ in linked]
        if self._has_lists:
            used = [*(t for each in instructions for t in each.inputs), *plan.outputs]
            constants = dict.fromkeys(t for t in used if t.is_constant and t.dtype == VARIANT)
            instructions[:0] = map(_constant_list, constants)
        program = assemble(plan.inputs, instructions, plan.outputs, self._store)
        return program, Plan(plan.inputs, [step for _, step in linked], plan.outputs)

    def _step(self, step: Step) -> tuple[Instruction, Step]:
        kernel, described = None, step
        if step.backend != REFERENCE:
            kernel = self._region(step)
        elif step.subplans:
            kernel, subplans = self._control(step)
            described = replace(step, subplans=subplans)
        elif self._has_lists or not _touches_lists(step.nodes[0]):
            kernel = kernel_for(step.nodes[0], self._context)
        self.is_self_contained &= bool(kernel)
        if kernel:
            self.has_kernels = True
            backend = NAME if step.backend == REFERENCE else step.backend
            described = replace(described, backend=backend, run=self._alone(step))
        return Instruction(kernel, step.run, step.inputs, step.outputs), described

    def _control(self, step: Step) -> tuple[Any, Sequence[Plan]]:
        (node,) = step.nodes
        if node.op not in _BODIES or not _has_plain_condition(node):
            return None, step.subplans
        programs, subplans = zip(*map(self.program, step.subplans), strict=True)
        by_graph = dict(zip(node.subgraphs(), programs, strict=True))
        ordered = [by_graph[graph] for graph in _bodies(node)]
        return prepare(node.op, {"programs": ordered}, (), ()), subplans

    def _region(self, step: Step) -> Any:
        if not all(node.op in native_ops() for node in step.nodes):
            return None
        if (most := most_items(step.inputs, step.nodes)) < 0:
            return None
        instructions = []
        for node in step.nodes:
            if not (
                kernel := prepare(node.op, node.attrs, [t.dtype for t in node.inputs], node.dtypes)
            ):
                return None
            instructions.append(
                Instruction(kernel, partial(_reference, node), node.inputs, node.outputs)
            )
        program = assemble(step.inputs, instructions, step.outputs, self._store)
        return prepare(
            "Region", {"programs": [program], "most_items": int(min(most, _NO_LIMIT))}, (), ()
        )

    def _alone(self, step: Step) -> Runner:
        """For timing one step."""
        inputs = list(dict.fromkeys(tensor for tensor in step.inputs if not tensor.is_constant))
        places = [step.inputs.index(tensor) for tensor in inputs]
        context, placement = self._context, self._placement
        linked = cache(
            lambda: link(Plan(inputs, [step], step.outputs), context, WeightStore(), placement)[0]
        )
        return lambda *given: linked()(*[given[place] for place in places])


def _reference(node: Node, *inputs: Any) -> Sequence[Any]:
    return bind(node)(*inputs)


def _bodies(node: Node) -> Iterator[Graph]:
    for name in _BODIES[node.op]:
        yield from node.attrs[name] if name == "branches" else [node.attrs[name]]


def _has_plain_condition(node: Node) -> bool:
    return node.op != "While" or node.attrs["cond"].outputs[0].dtype == bool


def _is_list(tensor: Tensor) -> bool:
    return tensor.dtype == VARIANT or (
        tensor.node.op.startswith("TensorArray") and not tensor.index
    )


def _touches_lists(node: Node) -> bool:
    is_array_op = node.op.startswith("TensorArray")
    return is_array_op or any(t.dtype == VARIANT for t in (*node.inputs, *node.outputs))


def _constant_list(tensor: Tensor) -> Instruction:
    from engine.ops.lists.values import TensorList

    held = tensor.value.item() if getattr(tensor.value, "shape", None) == () else None
    if not isinstance(held, TensorList):
        return Instruction(None, None, (), ())
    items = {place: item for place, item in enumerate(held.items()) if item is not None}
    attrs = {
        "element_dtype": held.dtype,
        "element_shape": held.element_shape,
        "capacity": held.capacity,
        "length": held.length,
        "places": list(items),
    }
    inputs = [make_constant("item", item, held.dtype) for item in items.values()]
    return Instruction(prepare("ConstantList", attrs, (), ()), None, inputs, [tensor])
