"""Classify and regress: tf.Examples in, and results out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from app.config.settings import Settings
from app.protocols.codecs.json_writing import text_or_b64
from app.protos import serving
from engine import EngineError, InvalidInput, Signature, dtypes
from engine.dtypes import STRING, Array
from engine.errors import Unimplemented
from engine.limits import check_allocation
from engine.protos import Message
from engine.runtime.signature import Tensors

PREDICT = "tensorflow/serving/predict"
_FLOAT = np.dtype(np.float32)


@dataclass(frozen=True)
class Task:
    api: str
    stem: str  # of the names of its messages and fields
    outputs: tuple[str, ...]  # a signature must have some of these, and no more than this many
    fill: Callable[[Message, Tensors, int], None]

    @property
    def method_name(self) -> str:
        return f"tensorflow/serving/{self.api}"

    def message(self, kind: str) -> Any:
        return serving(self.stem.capitalize() + kind)()

    def fetches(self, signature: Signature) -> list[str]:
        """Also checks that the signature suits the task."""
        fetched = [alias for alias in self.outputs if alias in signature.outputs]
        too_many = len(signature.outputs) > len(self.outputs)
        if list(signature.inputs) != ["inputs"] or not fetched or too_many:
            raise InvalidInput(
                f"To {self.api}, a signature needs the one input 'inputs' and outputs among "
                f"{list(self.outputs)}, but {signature.name!r} has {list(signature.inputs)} and "
                f"{list(signature.outputs)}."
            )
        return fetched if len(fetched) < len(signature.outputs) else []


def serialised_examples(given: Message) -> Array:
    """Each follows the context, so that its own features win when the two are parsed as one."""
    kind = given.WhichOneof("kind") or "example_list"
    examples = getattr(given, kind).examples
    if not examples:
        raise InvalidInput("The request has no examples.")
    context = given.example_list_with_context.context.SerializeToString()
    check_allocation((len(examples), len(context)), np.uint8)
    return np.array([context + example.SerializeToString() for example in examples], STRING)


def _fill_classifications(result: Message, outputs: Tensors, count: int) -> None:
    given = {alias: outputs[alias] for alias in ("classes", "scores") if alias in outputs}
    first = next(iter(given.values()))
    shape = (count, first.shape[1] if first.ndim == 2 else -1)
    for alias, array in given.items():
        _check_output(alias, array, STRING if alias == "classes" else _FLOAT, shape)
    labels = given["classes"].tolist() if "classes" in given else [[b""] * shape[1]] * count
    scores = given.get("scores", np.zeros(shape)).tolist()
    for row in zip(labels, scores, strict=True):
        add = result.classifications.add().classes.add
        for label, score in zip(*row, strict=True):
            if not isinstance(text := text_or_b64(label), str):
                raise InvalidInput(f"The class {label[:40]!r} is not UTF-8; call predict instead.")
            add(label=text, score=score)


def _fill_regressions(result: Message, outputs: Tensors, count: int) -> None:
    values = outputs["outputs"]
    _check_output("outputs", values, _FLOAT, (count,) if values.ndim == 1 else (count, 1))
    for value in values.ravel().tolist():
        result.regressions.add(value=value)


def _check_output(alias: str, array: Array, dtype: Any, shape: tuple[int, ...]) -> None:
    if array.dtype != dtype or array.shape != shape:
        raise InvalidInput(
            f"Output {alias!r} must be {dtypes.name(dtype)} of shape {list(shape)}, but the "
            f"model gave {dtypes.name(array.dtype)} of shape {list(array.shape)}."
        )


TASKS = {
    "classify": Task("classify", "classification", ("classes", "scores"), _fill_classifications),
    "regress": Task("regress", "regression", ("outputs",), _fill_regressions),
}


def multi_tasks(request: Message, signature_of: Callable[[str], Signature]) -> dict[str, Task]:
    """A MultiInference's tasks, in order, by the name of their signature."""
    by_method = {task.method_name: task for task in TASKS.values()}
    tasks: dict[str, Task] = {}
    for given in request.tasks:
        name = signature_of(given.model_spec.signature_name).name
        if name in tasks:
            raise InvalidInput(f"Signature {name!r} is in more than one task.")
        if given.method_name not in by_method:
            raise Unimplemented(
                f"A task's method_name must be one of {list(by_method)}, not {given.method_name!r}."
            )
        tasks[name] = by_method[given.method_name]
    return tasks


def check_method_name(settings: Settings, signature: Signature, method_name: str) -> None:
    if not settings.enable_signature_method_name_check:
        return
    allowed = [method_name]
    if method_name == PREDICT:
        allowed += [task.method_name for task in TASKS.values()]
    if signature.method_name not in allowed:
        raise (EngineError if method_name == PREDICT else InvalidInput)(
            f"Signature {signature.name!r} has the method_name {signature.method_name!r}, "
            f"but this call needs one of {allowed}."
        )
