"""The batching proof, for a signature of a TFLite model."""

from engine.compile import batch_proof
from engine.errors import EngineError
from engine.frontends.tflite.builtins import RULES
from engine.frontends.tflite.checks import nesting
from engine.frontends.tflite.importer import Scope
from engine.frontends.tflite.model import LiteModel
from engine.frontends.tflite.signatures import LiteSignature
from engine.rewrite.builder import Environment

_MAX_WORK = 200_000  # operators
_LOOP_PASSES = 3  # a body is followed until its shapes settle


def why_unbatchable(
    model: LiteModel, stored: LiteSignature, environment: Environment
) -> str | None:
    if _work(model)[stored.subgraph] > _MAX_WORK:
        return "it is too large to follow"
    scope = Scope(model, stored.subgraph, RULES)
    try:
        inputs = [scope.feed(alias, index) for alias, index in stored.inputs.items()]
        for operator in scope.subgraph.operators:
            scope.add(operator)
        graph = scope.graph(inputs, list(stored.outputs.values()))
        return batch_proof.why_unbatchable(graph, list(stored.outputs), environment)
    except (EngineError, ValueError, LookupError, TypeError) as error:
        return f"an op has operands that it should not: {error}"


def _work(model: LiteModel) -> dict[int, int]:
    """A subgraph is followed once for each call, so a small file could take for ever."""
    work: dict[int, int] = {}
    for number in nesting(model):
        work[number] = sum(
            1 + _LOOP_PASSES * sum(work[callee] for callee in operator.calls)
            for operator in model.subgraphs[number].operators
        )
    return work
