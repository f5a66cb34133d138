"""Takes the ops of TensorFlow's off the start of a subgraph, for kernels of ours to run first."""

from collections.abc import Iterable, Sequence

from engine.errors import UnsupportedOps
from engine.frontends.tflite.builtins import RESHAPES
from engine.frontends.tflite.editing import Edit
from engine.frontends.tflite.flex import has_kernel, is_flex
from engine.frontends.tflite.model import LiteModel, Operator, Subgraph

_LITERT_CUSTOM_OPS = frozenset(
    {
        "AudioSpectrogram",
        "Mfcc",
        "NumericVerify",
        "TFLite_Detection_PostProcess",
        "aeq.hadamard_rotation",
    }
)


def refusal(ops: Iterable[str], signature: str | None = None) -> UnsupportedOps:
    error = UnsupportedOps(ops, code="UNIMPLEMENTED")
    subject = "The TFLite model" if signature is None else f"Signature {signature!r}"
    error.args = (
        f"{subject} needs ops that are not TFLite builtins: {', '.join(error.ops)}. Serve the "
        "SavedModel that it was converted from, or convert it with TFLITE_BUILTINS alone.",
    )
    return error


def leading_ops(subgraph: Subgraph) -> list[Operator]:
    """The Flex ops that depend on nothing that LiteRT computes, and the reshapes before them."""
    tensors, candidates = subgraph.tensors, []
    available = {*subgraph.inputs, *(i for i, tensor in enumerate(tensors) if tensor.is_constant)}
    available = {index for index in available if tensors[index].is_plain}
    for operator in subgraph.operators:
        is_reshape = operator.op in RESHAPES and not operator.is_custom
        can_run = has_kernel(subgraph, operator) if is_flex(operator) else is_reshape
        if can_run and available.issuperset(operator.inputs):
            candidates.append(operator)
            available.update(operator.outputs)
    leading, needed = [], set[int]()
    for operator in reversed(candidates):
        if is_flex(operator) or needed.intersection(operator.outputs):
            leading.append(operator)
            needed.update(operator.inputs)
    return leading[::-1]


def remove(edit: Edit, leading: Sequence[Operator]) -> None:
    """What they compute becomes input."""
    gone = {index for operator in leading for index in operator.outputs}
    rest = [each for each in edit.original.operators if gone.isdisjoint(each.outputs)]
    used = {*(index for operator in rest for index in operator.inputs), *edit.original.outputs}
    edit.operators = [*rest]
    edit.inputs = [index for index in (*edit.inputs, *sorted(gone)) if index in used]


def missing_ops(model: LiteModel, start: int, leading: Sequence[Operator]) -> set[str]:
    ours = set(map(id, leading))
    return {
        operator.op
        for _, operator in model.reached(start)
        if operator.is_custom and operator.op not in _LITERT_CUSTOM_OPS and id(operator) not in ours
    }
