"""Classify and regress: tf.Examples in, and results out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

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
from native import host_ops

PREDICT = "tensorflow/serving/predict"
_FLOAT = np.dtype(np.float32)


@dataclass(frozen=True)
class Task:
    api: str
    stem: str  # of the names of its messages and fields
    outputs: tuple[str, ...]  # a signature must have some of these, and no more than this many
    results: Callable[[Tensors, int], list[Array]]  # checked, for that many examples
    write: Callable[..., bytes]  # those, as the serialised Result

    @property
    def method_name(self) -> str:
        return f"tensorflow/serving/{self.api}"

    def message(self, kind: str) -> Any:
        return serving(self.stem.capitalize() + kind)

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


class Examples(NamedTuple):
    """A request's Input, with each tf.Example serialised."""

    context: bytes | None
    examples: list[bytes]

    @classmethod
    def of(cls, given: Message) -> "Examples":
        kind = given.WhichOneof("kind") or "example_list"
        listed = getattr(given, kind)
        context = None if kind == "example_list" else listed.context.SerializeToString()
        return cls(context, [example.SerializeToString() for example in listed.examples])

    def added_bytes(self) -> int:
        return check_allocation((len(self.examples) * len(self.context or b""),), np.uint8)[0]

    def tensor(self) -> Array:
        """Each follows the context, so that its own features win when the two are parsed as one."""
        context, examples = self
        if not examples:
            raise InvalidInput("The request has no examples.")
        self.added_bytes()
        return np.array([context + each for each in examples] if context else examples, STRING)

    def fill(self, given: Message) -> None:
        listed = given.example_list if self.context is None else given.example_list_with_context
        if self.context:
            listed.context.ParseFromString(self.context)
        for example in self.examples:
            listed.examples.add().ParseFromString(example)


def _classifications(outputs: Tensors, count: int) -> list[Array]:
    given = {alias: outputs[alias] for alias in ("classes", "scores") if alias in outputs}
    first = next(iter(given.values()))
    shape = (count, first.shape[1] if first.ndim == 2 else -1)
    for alias, array in given.items():
        _check_output(alias, array, STRING if alias == "classes" else _FLOAT, shape)
    return [
        given["classes"] if "classes" in given else np.full(shape, b"", STRING),
        given["scores"] if "scores" in given else np.zeros(shape, _FLOAT),
    ]


def _write_classifications(labels: Array, scores: Array) -> bytes:
    if (result := host_ops.write_classifications(labels, scores)) is None:
        label = next(each for each in labels.flat if not isinstance(text_or_b64(each), str))
        raise InvalidInput(f"The class {label[:40]!r} is not UTF-8; call predict instead.")
    return result


def _regressions(outputs: Tensors, count: int) -> list[Array]:
    values = outputs["outputs"]
    _check_output("outputs", values, _FLOAT, (count,) if values.ndim == 1 else (count, 1))
    return [values.ravel()]


def _check_output(alias: str, array: Array, dtype: Any, shape: tuple[int, ...]) -> None:
    if array.dtype != dtype or array.shape != shape:
        raise InvalidInput(
            f"Output {alias!r} must be {dtypes.name(dtype)} of shape {list(shape)}, but the "
            f"model gave {dtypes.name(array.dtype)} of shape {list(array.shape)}."
        )


TASKS = {
    "classify": Task(
        "classify",
        "classification",
        ("classes", "scores"),
        _classifications,
        _write_classifications,
    ),
    "regress": Task(
        "regress", "regression", ("outputs",), _regressions, host_ops.write_regressions
    ),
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
