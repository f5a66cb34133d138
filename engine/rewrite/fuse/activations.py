"""Recognises activations, of one op or of several."""

from engine.rewrite.fuse.composites import Activation, Scope
from engine.rewrite.pattern import Any, Is, Match, Pattern, fusion

_X = Any("x")


def _sixth(x: Pattern) -> Pattern:
    return Is("Relu6", x).named("clipped") * (1 / 6)


@fusion("activation", Is(("Gelu", "Relu", "Relu6", "Sigmoid", "Tanh"), _X))
def plain(m: Match, _: Scope) -> Activation:
    return Activation("GeluTanh" if m.root.attrs.get("approximate") else m.root.op, m.x)


@fusion("swish", _X * Is("Sigmoid", _X).named("gate"))
def swish(m: Match, scope: Scope) -> Activation:
    scope.require_inside(m.gate)
    return Activation("Swish", m.x, uses=2)


@fusion("hard swish", _X * _sixth((_X + 3).named("shifted")).named("gate"))
def hard_swish(m: Match, scope: Scope) -> Activation:
    scope.require_inside(m.gate, m.clipped, m.shifted)
    return Activation("HardSwish", m.x, uses=2)


@fusion("hard sigmoid", _sixth(_X))
def hard_sigmoid(m: Match, _: Scope) -> Activation:
    return Activation("Relu6Sixth", m.x)


ACTIVATIONS = (plain, swish, hard_swish, hard_sigmoid)
