"""What JAX exports under a name of its own, beside StableHLO's ops."""

from collections.abc import Callable
from functools import partial
from typing import Any

from engine.frontends.stablehlo.attributes import TOKEN
from engine.frontends.stablehlo.lowering import Lowering, Rule, held_as, lowers
from engine.frontends.stablehlo.module import Operation, Unsupported
from engine.frontends.stablehlo.rules import numeric, shapes, sorting, windows
from engine.frontends.stablehlo.values import Value
from engine.ir import dims
from engine.ir.dims import Size

_TARGETS: dict[str, Rule] = dict.fromkeys(
    (
        "LayoutConstraint",
        "SPMDFullToShardShape",
        "SPMDShardToFullShape",
        "Sharding",
        "annotate_device_placement",
        "xla.sdy.FuncResultSharding",
        "xla.sdy.GlobalToLocalShape",
        "xla.sdy.LocalToGlobalShape",
    ),
    shapes.unchanged,
)
_FUNCTIONS = "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Erf", "Sinh", "Tan"


def _target(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _TARGETS.update(dict.fromkeys(names, rule))
        return rule

    return register


@lowers("custom_call")
def custom_call(g: Lowering, op: Operation, *operands: Any) -> Any:
    if (name := op.attrs["call_target_name"]) not in _TARGETS:
        raise Unsupported(f"the custom call {name:.80}")
    result_shapes = op.ints("indices_of_shape_operands")
    return _TARGETS[name](g, op, *(v for i, v in enumerate(operands) if i not in result_shapes))


@lowers("composite")
def composite(g: Lowering, op: Operation, *operands: Any) -> Any:
    """Each brings a function that computes it, which we need only for those that we do not know."""
    name = op.attrs["name"]
    if name.startswith("chlo.") and name in _TARGETS:
        return _TARGETS[name](g, op, *operands)
    return g.run(g.function(op.attrs["decomposition"]), operands)


def _function(name: str, g: Lowering, _: Operation, value: Value) -> Value:
    return g.pointwise(name, value)


for _name in _FUNCTIONS:
    _target(f"mhlo.{_name.lower()}", f"chlo.{_name.lower()}")(partial(_function, _name))


def _settings(op: Operation) -> Any:
    names = "mhlo.attributes", "mhlo.backend_config", "tf.backend_config", "composite_attributes"
    return (
        next((op.attrs[name] for name in names if name in op.attrs), None)
        or op.attrs["backend_config"]
    )


@_target("shape_assertion")
def shape_assertion(g: Lowering, op: Operation, holds: Value, *details: Value) -> list[Value]:
    if "shape_assertions" in g.site.node.attrs["disabled_checks"]:
        return []
    condition, message = g.dense(holds), op.attrs["error_message"]
    if not isinstance(message, str):
        raise ValueError("a shape assertion has no message")
    g.add("ShapeAssertion", [condition, *map(g.dense, details)], {"message": message}, [])
    claim = None if condition.symbolic_value is None else condition.symbolic_value.item()
    if isinstance(claim, Size) and (formula := claim.symbols[0].formula):
        test, (left, *others) = formula
        if test == ">=":
            g.margins.append(dims.subtract(left, others[0]))
        if test == "==" and not dims.roots(left) & dims.roots(others[0]) and not g.parent:
            g.site.equal_sizes[left] = others[0]
    return []


@_target("mhlo.topk", "chlo.top_k", "stablehlo.dynamic_top_k")
def top_k(g: Lowering, op: Operation, value: Value, *given: Value) -> list[Value]:
    settings = {} if given else _settings(op)
    if not settings.get("largest", True):
        raise Unsupported("a top_k of the smallest")
    return sorting.top_k(g, value, g.sizes(given[0])[0] if given else settings["k"])


@_target("ApproxTopK", "stablehlo.dynamic_approx_top_k")
def approximate_top_k(g: Lowering, op: Operation, *operands: Value) -> list[Value]:
    """Off a TPU it is exact."""
    axis, count = _settings(op)["reduction_dim"], len(op.results)
    compare = g.function(op.attrs["called_computations"][0])
    size = op.type.shape[axis] if op.type.shape else None
    kept = g.sizes(operands[-1])[0] if len(operands) > 2 * count else size
    ranked = sorting.sorted_by(g, compare, operands[:count], axis)
    return ranked if kept is None else [g.cut(value, axis, 0, kept) for value in ranked]


@_target("stablehlo.dynamic_reduce_window")
def dynamic_reduce_window(g: Lowering, op: Operation, *operands: Value) -> list[Value]:
    axes = windows.window_axes(*map(g.sizes, operands[-5:]))
    return windows.windowed(g, g.function(op.attrs["called_computations"][0]), operands[:-5], axes)


_target("stablehlo.dynamic_rng_bit_generator")(numeric.random_bits)


@_target("tf.call_tf_function")
def call_back(g: Lowering, op: Operation, *operands: Value) -> list[Value]:
    """What jax2tf.call_tf makes of a TensorFlow function, which the node lists."""
    given = zip(operands, op.operands, strict=True)
    inputs = [g.cast(g.dense(v), r.type.dtype) for v, r in given if r.type != TOKEN]
    made = iter(g.adopt(partial(g.site.call_back, _settings(op)["called_index"]), inputs))
    results = []
    for declared in (result.type for result in op.results):
        if declared == TOKEN:
            results.append(g.token())
        else:
            shaped = g.call("EnsureShape", next(made), shape=declared.shape)
            results.append(Value.of(g.cast(shaped, held_as(declared.dtype))))
    return results
