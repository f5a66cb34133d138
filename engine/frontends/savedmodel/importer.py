"""Turns a GraphDef into a Graph: pruned, with calls inlined, identities left out, and TF1's
loops and conds as While and If."""

from collections.abc import Mapping, MutableMapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from engine import dtypes
from engine.dtypes import RESOURCE, VARIANT, DType
from engine.errors import LoadError
from engine.frontends.savedmodel import frames
from engine.frontends.savedmodel.array_flows import mark_followed_flows
from engine.frontends.savedmodel.core_ops import add_in_core_ops, library_op, missing_op
from engine.frontends.savedmodel.frames import Layout, in_order, node_name, tensor_name
from engine.frontends.savedmodel.scope import Scope, Value
from engine.frontends.savedmodel.tf1_flow import add_structured
from engine.ir.graph import EVERY_OUTPUT, Graph, Node, Tensor, make_constant, make_input
from engine.ir.op import Effect, Op
from engine.ops.core.plumbing import IDENTITIES
from engine.ops.schemas import Schema, read_schema, schema_of
from engine.protos import Message

if TYPE_CHECKING:
    from engine.frontends.stablehlo.call_module import Modules

XLA_CALL = "XlaCallModule"
# With the name of their output. A BatchFunction is a call that TensorFlow may batch.
_CALLS = {
    "PartitionedCall": "output",
    "StatefulPartitionedCall": "output",
    "BatchFunction": "out_tensors",
}
_PASS_THROUGH = IDENTITIES | {"IdentityN"}
_TF1_FLOW = frames.SWITCHES | frames.MERGES | frames.ENTERS | {"ControlTrigger"}
_MAX_CALL_DEPTH = 100


class Importer:
    def __init__(self, meta_graph: Message) -> None:
        graph_def = meta_graph.graph_def
        self._described = {op.name: op for op in meta_graph.meta_info_def.stripped_op_list.op}
        self.nodes = {node.name: node for node in graph_def.node}
        self.functions = {f.signature.name: f for f in graph_def.library.function}
        self.constants: dict[tuple[str, str], Tensor] = {}  # decoded once for all signatures

    @cached_property
    def modules(self) -> "Modules":
        from engine.frontends.stablehlo.call_module import Modules  # most bundles have none

        return Modules()

    def schema(self, op: str) -> Schema | None:
        """A bundle describes the ops that it uses, custom ones too."""
        if (known := schema_of(op)) is None and op in self._described:
            return read_schema(self._described[op])
        return known

    def dtype_of(self, reference: str) -> DType:
        name, _, index = tensor_name(reference).partition(":")
        if name not in self.nodes:
            raise LoadError(f"the graph has no tensor {reference!r}")
        stored = self.nodes[name]
        if stored.op in self.functions:
            outputs = self.functions[stored.op].signature.output_arg
            return dtypes.from_enum(outputs[int(index)].type)
        definition = self.schema(stored.op)
        if definition is None:
            return VARIANT
        attrs = _attrs(stored, definition)
        return [dtype for arg in definition.outputs for dtype in arg.dtypes(attrs)][int(index)]

    def graph(
        self, feeds: Sequence[str], fetches: Sequence[str], targets: Sequence[str] = ()
    ) -> Graph:
        """What a session would run for these feeds, fetches and target ops."""
        inputs = [make_input(node_name(name), self.dtype_of(name)) for name in feeds]
        fed = {tensor_name(name): Value(t) for name, t in zip(feeds, inputs, strict=True)}
        scope = _ImportScope(self, self.nodes, fed, nodes=[])
        roots = [(name, 1 << position) for position, name in enumerate(fetches)]
        scope.add_all(roots + [(f"^{node_name(name)}", EVERY_OUTPUT) for name in targets])
        outputs = [scope.read(scope.resolve(name)) for name in fetches]
        graph = Graph(inputs, scope.nodes, outputs).pruned()
        mark_followed_flows(graph)
        return graph


def _attrs(stored: Message, definition: Schema, raw: str = "") -> dict[str, Any]:
    try:
        attrs = definition.decode_attrs(stored.attr, raw)
    except KeyError as error:
        raise LoadError(f"{stored.op} at {stored.name!r} lacks attribute {error}") from error
    for arg in (*definition.inputs, *definition.outputs):
        if (name := arg.type_attr or arg.type_list_attr) and any(
            dtype is None for dtype in (attrs[name] if arg.type_list_attr else [attrs[name]])
        ):
            raise LoadError(f"{stored.op} at {stored.name!r} has no dtype in attribute {name!r}")
    return attrs


class _ImportScope(Scope):
    def __init__(
        self,
        importer: Importer,
        stored: Mapping[str, Message],
        given: MutableMapping[str, Value],
        nodes: list[Node],
        callers: tuple[str, ...] = (),
        site: str = "",
    ) -> None:
        self._site = site  # the path of nodes that led to this call
        self.importer = importer
        super().__init__(stored, given, nodes, callers)

    def add_all(self, roots: Sequence[tuple[str, int]]) -> None:
        given = set(self.values)
        sources: dict[str, list[str]] = {}

        def is_given(reference: str) -> bool:
            return not given.isdisjoint((reference, f"{reference}:0", reference.removeprefix("^")))

        def sources_of(name: str) -> list[str]:
            if name not in self.stored:
                raise LoadError(f"the graph has no node {name!r}")
            sources[name] = [node_name(r) for r in self.stored[name].input if not is_given(r)]
            return sources[name]

        wanted = [(node_name(root), bits) for root, bits in roots if not is_given(root)]
        order = in_order([name for name, _ in wanted], sources_of)
        serves = dict.fromkeys(order, 0)
        while wanted:
            name, bits = wanted.pop()
            if bits & ~serves[name]:
                serves[name] |= bits
                wanted += [(source, bits) for source in sources[name]]
        if any(self.stored[name].op in _TF1_FLOW for name in order):
            add_structured(self, Layout(self.stored, order, is_given), serves, roots)
        else:
            for name in order:
                self.add(self.stored[name], serves[name])

    def add(self, stored: Message, serves: int) -> None:
        op, name = stored.op, stored.name
        if op == "Const":
            self.record(name, [("output", [Value(self._constant(stored))])])
            return
        given = [self.resolve(reference) for reference in stored.input if reference[:1] != "^"]
        if op in self.importer.functions:
            names = [arg.name for arg in self.importer.functions[op].signature.output_arg]
            results = self._call(op, name, given, self.nodes, serves)
            self.record(name, [(n, [result]) for n, result in zip(names, results, strict=True)])
        elif op in _CALLS:
            function = stored.attr["f"].func.name
            results = self._call(function, name, given, self.nodes, serves)
            self.record(name, [(_CALLS[op], results)])
        elif op == XLA_CALL:
            self.record(name, [("output", list(map(Value, self._module(stored, given, serves))))])
        elif op in _PASS_THROUGH:
            self.record(name, [("output" if op != "DeepCopy" else "y", given)])
        elif definition := self.importer.schema(op):
            self._add_defined(stored, definition, given, serves)
        else:
            unknown = missing_op(op, is_stateful=True)
            self.nodes.append(Node(unknown, name, map(self.read, given), {}, [VARIANT], serves))
            self.undefined[name] = Value(self.nodes[-1].outputs[0])

    def _constant(self, stored: Message) -> Tensor:
        key = (self.callers[-1] if self.callers else "", stored.name)
        if key not in self.importer.constants:
            value = _attrs(stored, schema_of("Const"))["value"]  # type: ignore[arg-type]
            self.importer.constants[key] = make_constant(stored.name, value, value.dtype)
        return self.importer.constants[key]

    def _module(self, stored: Message, given: list[Value], serves: int) -> Sequence[Tensor]:
        attrs = _attrs(stored, schema_of(XLA_CALL), raw="module")  # type: ignore[arg-type]

        def call_back(index: int, inputs: Sequence[Tensor], nodes: list[Node]) -> list[Tensor]:
            function, arguments = attrs["function_list"][index], list(map(Value, inputs))
            return [v.tensor for v in self._call(function, stored.name, arguments, nodes, serves)]

        inputs = list(map(self.read, given))
        node = Node(Op(XLA_CALL), stored.name, inputs, attrs, attrs["Tout"], serves)
        return self.importer.modules.lower(node, self.nodes, call_back)

    def _add_defined(
        self, stored: Message, definition: Schema, given: list[Value], serves: int
    ) -> None:
        attrs = _attrs(stored, definition)
        for key, kind in definition.attr_types.items():
            if kind == "func":
                attrs[key] = self._subgraph(attrs[key], f"{stored.name}/{key}")
            elif kind == "list(func)":
                attrs[key] = tuple(
                    self._subgraph(each, f"{stored.name}/{each}") for each in attrs[key]
                )
        args = [arg for arg in definition.inputs for _ in range(arg.count(attrs))]
        if len(args) != len(given):
            raise LoadError(
                f"{stored.op} at {stored.name!r} has {len(given)} inputs, not {len(args)}"
            )
        inputs = [v.tensor if a.is_ref else self.read(v) for a, v in zip(args, given, strict=True)]
        typed = [(arg, dtype) for arg in definition.outputs for dtype in arg.dtypes(attrs)]
        types = [RESOURCE if arg.is_ref else dtype for arg, dtype in typed]
        op = library_op(stored.op) or missing_op(stored.op, definition.stateful)
        node = Node(op, stored.name, inputs, attrs, types, serves, stored.op)
        if node.effect is Effect.RANDOM:  # each call of a function has generators of its own
            node.name = self._site + node.name
        outputs = add_in_core_ops(node, self.nodes)
        # A reference of fixed type is the handle of a TF1 table, not a variable.
        values = iter(
            Value(tensor, dtype if arg.is_ref and arg.type_attr else None)
            for tensor, (arg, dtype) in zip(outputs, typed, strict=True)
        )
        grouped = [
            (arg.name, [next(values) for _ in range(arg.count(attrs))])
            for arg in definition.outputs
        ]
        self.record(stored.name, grouped)

    def _function(self, name: str) -> Message:
        if name not in self.importer.functions:
            raise LoadError(f"the function library has no {name!r}")
        if name in self.callers or len(self.callers) > _MAX_CALL_DEPTH:
            raise LoadError(f"function {name!r} is recursive or nested too deeply")
        return self.importer.functions[name]

    def _call(
        self, name: str, caller: str, arguments: Sequence[Value], nodes: list[Node], serves: int
    ) -> list[Value]:
        function = self._function(name)
        parameters = function.signature.input_arg
        given = {p.name: Value(self.read(a)) for p, a in zip(parameters, arguments, strict=True)}
        given |= {tensor_name(parameter): value for parameter, value in given.items()}
        stored = {node.name: node for node in function.node_def}
        site = f"{self._site}{caller}/"
        scope = _ImportScope(self.importer, stored, given, nodes, (*self.callers, name), site)
        returns = [function.ret[arg.name] for arg in function.signature.output_arg]
        effects = set(function.control_ret.values())
        roots = [f"^{node}" for node in stored if node in effects] + returns
        scope.add_all([(reference, serves) for reference in roots])
        return [Value(scope.read(scope.resolve(reference))) for reference in returns]

    def _subgraph(self, name: str, caller: str) -> Graph:
        parameters = self._function(name).signature.input_arg
        inputs = [make_input(arg.name, dtypes.from_enum(arg.type)) for arg in parameters]
        nodes: list[Node] = []
        results = self._call(name, caller, list(map(Value, inputs)), nodes, EVERY_OUTPUT)
        return Graph(inputs, nodes, [value.tensor for value in results]).pruned()
