"""Replaces an XlaCallModule node with the core ops of its module."""

import pkgutil
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path

from engine.errors import InvalidInput, LoadError
from engine.frontends.stablehlo import rules
from engine.frontends.stablehlo.attributes import TOKEN
from engine.frontends.stablehlo.bytecode import read_module
from engine.frontends.stablehlo.lowering import MAX_OPS, Call, Lowering, held_as
from engine.frontends.stablehlo.module import Module, Region, TensorType, Unsupported
from engine.frontends.stablehlo.values import Value
from engine.ir.decline import Decline
from engine.ir.graph import Node, Tensor
from engine.ir.op import Op
from engine.ops.context import Context
from engine.rewrite.builder import Environment

for _family in pkgutil.iter_modules(rules.__path__):
    import_module(f"{rules.__name__}.{_family.name}")

_DAMAGE = (
    ArithmeticError, AttributeError, Decline, InvalidInput, LookupError, RecursionError, TypeError,
    ValueError,
)  # fmt: skip


class Modules:
    """Those of one bundle. Signatures that hold the same module share its constants."""

    def __init__(self) -> None:
        self._read: dict[bytes, Module] = {}
        self._environment = Environment(Context(Path()))

    def lower(self, node: Node, nodes: list[Node], call_back: Callable) -> Sequence[Tensor]:
        try:
            g = Lowering(self._environment, Call(self._module(node), node, call_back))
            g.builder.origin = node
            arguments = _arguments(g, main := g.function("main"), node)
            results = g.run(main, arguments)
            kept = [v for v, r in zip(results, main.returned, strict=True) if r.type != TOKEN]
            kept = kept[len(kept) - len(node.dtypes) :]  # old modules pass a token as a tensor
            # Keras returns its state, mostly unchanged, and that must show.
            given = dict(zip([v.tensor for v in arguments][::-1], node.inputs[::-1], strict=False))
            outputs = [
                (value in arguments and given.get(value.tensor)) or g.cast(g.dense(value), dtype)
                for value, dtype in zip(kept, node.dtypes, strict=True)
            ]
        except Unsupported as lack:
            missing = Op(f"{node.op} with {lack}")
            nodes.append(Node(missing, node.name, node.inputs, {}, node.dtypes, node.serves))
            return nodes[-1].outputs
        except _DAMAGE as error:
            cause = str(error) if isinstance(error, ValueError) else repr(error)
            raise LoadError(f"the module of {node.place} is damaged: {cause:.200}") from error
        nodes += g.graph((), outputs).nodes
        return outputs

    def _module(self, node: Node) -> Module:
        if (data := node.attrs["module"]) not in self._read:
            module = read_module(data)
            if "main" in module and _size(module["main"], module, {}) > MAX_OPS:
                raise ValueError(f"it has more than {MAX_OPS} ops once its calls are inlined")
            self._read[data] = module
        return self._read[data]


def _size(region: Region, module: Module, known: dict[Region, int]) -> int:
    if region not in known:
        known[region] = 0  # recursion is refused when it is met
        called = (op.attrs.get("callee") or op.attrs.get("decomposition") for op in region.ops)
        inner = [module[name] for name in called if name and name in module]
        inner += [each for op in region.ops for each in op.regions]
        known[region] = len(region.ops) + sum(_size(each, module, known) for each in inner)
    return known[region]


def _arguments(g: Lowering, main: Region, node: Node) -> list[Value]:
    parameters = list(main.parameters)
    platform, is_chosen = _platform_index(node), len(node.attrs["platforms"]) > 1
    leading = [g.filled(platform, parameters[0].type.dtype)] if is_chosen else []
    tokens = sum(parameter.type == TOKEN for parameter in parameters)
    leading += [g.token()] * (tokens or node.attrs["has_token_input_output"])
    if len(leading) + len(node.inputs) != len(parameters):
        raise ValueError(
            f"it takes {len(parameters) - len(leading)} inputs, not {len(node.inputs)}"
        )
    pairs = zip(node.inputs, parameters[len(leading) :], strict=True)
    return leading + [_argument(g, tensor, parameter.type) for tensor, parameter in pairs]


def _platform_index(node: Node) -> int:
    platforms = node.attrs["platforms"]
    if "CPU" in platforms:
        return platforms.index("CPU")
    if platforms and "platform" not in node.attrs["disabled_checks"]:
        raise Unsupported(f"no code for a CPU (export it for 'cpu' beside {', '.join(platforms)})")
    return 0


def _argument(g: Lowering, tensor: Tensor, declared: object) -> Value:
    if not isinstance(declared, TensorType) or declared.shape is None:
        raise Unsupported("an argument that is no tensor of known rank")
    if tensor.dtype != declared.dtype:
        raise ValueError(f"it takes {declared.dtype.name}, but is given {tensor.dtype.name}")
    shaped = g.cast(g.call("EnsureShape", tensor, shape=declared.shape), held_as(declared.dtype))
    if None in declared.shape and not shaped.is_constant:
        g.site.unchecked.add(shaped)
    return Value.of(shaped)
