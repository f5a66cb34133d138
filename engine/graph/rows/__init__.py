from engine.graph.build import Environment
from engine.graph.ir import Graph


def why_unbatchable(graph: Graph, outputs: list[str], environment: Environment) -> str | None:
    return "not analysed"


def may_have_row_outputs(graph: Graph) -> bool:
    return True
