"""What a dataset's variant holds, and what its ops share."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import GeneratorType
from typing import Any, TypeAlias

import numpy as np

from engine import limits
from engine.dtypes import STRING, Array
from engine.errors import EngineError, InvalidInput
from engine.ir.op import Effect
from engine.ops.arguments import scalar
from engine.ops.core.plumbing import fits
from engine.ops.lists.values import Partial
from engine.ops.registry import keywords, op
from engine.system.memory import LARGE_BYTES

Element: TypeAlias = Sequence[Array]  # its components
INFINITE, UNKNOWN = -1, -2
_ARRAY_BYTES = 128  # what Python spends on one, besides its items


@dataclass(frozen=True, eq=False)
class Dataset:
    start: Callable[[], Iterable[Element]]  # begins a pass
    cardinality: int = UNKNOWN
    shapes: tuple[Partial, ...] = ()  # that the graph declares

    def __iter__(self) -> Iterator[Element]:
        return _Pass(iter(self.start()))

    def checked(self) -> Iterator[Element]:
        """For a function, which is compiled for the declared shapes."""
        return map(lambda element: check_shapes(element, self.shapes), self)  # noqa: C417 (see _Pass)


class CannotResume(InvalidInput):
    """An error that `ignore_errors` must let through."""


class _Pass:
    """Keeps to the deadline. `map` and `filter` can go on after an error, but a generator ends."""

    def __init__(self, elements: Iterator[Element]) -> None:
        self._elements, self._ended_by = elements, ""

    def __iter__(self) -> "_Pass":
        return self

    def __next__(self) -> Element:
        limits.check_deadline()
        if self._ended_by:
            raise CannotResume(
                f"{self._ended_by} This dataset cannot go on after an error: put ignore_errors "
                "straight after the map or filter that may fail."
            )
        try:
            return next(self._elements)
        except EngineError as error:
            self._ended_by = str(error) if isinstance(self._elements, GeneratorType) else ""
            raise
        except RecursionError:
            raise CannotResume("The datasets are nested too deeply.") from None


def as_variant(dataset: Dataset) -> Array:
    return np.array(dataset, object)


def dataset_in(variant: Array) -> Dataset:
    found = scalar(variant, "A dataset")
    if not isinstance(found, Dataset):
        raise InvalidInput("The variant does not hold a dataset.")
    return found


def dataset_op(
    *names: str, effect: Effect = Effect.NONE
) -> Callable[[Callable[..., Dataset]], Callable[..., Dataset]]:
    """For a kernel that returns a Dataset. Its parameters of that type get one too."""

    def register(make: Callable[..., Dataset]) -> Callable[..., Dataset]:
        parameters = list(inspect.signature(make).parameters.values())
        takes_dataset = parameters[0].annotation is Dataset

        def kernel(*inputs: Any, output_shapes: tuple[Partial, ...] = ((),), **attrs: Any) -> Array:
            first = dataset_in(inputs[0]) if takes_dataset else inputs[0]
            return as_variant(replace(make(first, *inputs[1:], **attrs), shapes=output_shapes))

        kind = inspect.Parameter.KEYWORD_ONLY
        wanted = [inspect.Parameter(name, kind) for name in ("output_shapes", *keywords(make))]
        kernel.__signature__ = inspect.Signature(wanted)  # type: ignore[attr-defined]
        op(*names, effect=effect)(kernel)
        return make

    return register


def check_shapes(element: Element, shapes: Sequence[Partial]) -> Element:
    for component, declared in zip(element, shapes, strict=True):
        if (
            declared is not None
            and not _is_variant(component)
            and not fits(component.shape, declared)
        ):
            raise InvalidInput(
                f"An element has shape {component.shape}, but its dataset declares {declared}."
            )
    return element


def _is_variant(component: Array) -> bool:
    return component.dtype == STRING and component.size > 0 and type(component.flat[0]) is not bytes


def rows_of(element: Element) -> Iterator[Element]:
    lengths = {len(component) if component.ndim else -1 for component in element}
    if len(lengths) != 1 or -1 in lengths:
        shapes = [component.shape for component in element]
        raise InvalidInput(f"Tensors of shapes {shapes} do not share a first axis to slice along.")
    return ([component[row, ...] for component in element] for row in range(lengths.pop()))


def positive(tensor: Array, name: str) -> int:
    if (number := scalar(tensor, name)) <= 0:
        raise InvalidInput(f"{name} must be positive, but is {number}.")
    return number


class Holdings:
    """Bounds the elements that one stage of a pipeline keeps, as if they were one tensor."""

    def __init__(self) -> None:
        self._bytes = self._checked = 0

    def add(self, element: Element) -> Element:
        self._bytes += _size(element)
        if self._bytes > min(self._checked + LARGE_BYTES, limits.max_tensor_bytes):
            (self._checked,) = limits.check_allocation([self._bytes], np.uint8)
        return element

    def remove(self, element: Element) -> Element:
        self._bytes -= _size(element)
        return element


def _size(element: Element) -> int:
    texts = (x.flat for x in element if x.dtype == STRING and not _is_variant(x))
    return sum(_ARRAY_BYTES + x.nbytes for x in element) + sum(sum(map(len, t)) for t in texts)


def up_to(count: int, elements: Iterator[Element]) -> list[Element]:
    holdings = Holdings()
    return [holdings.add(element) for _, element in zip(range(count), elements, strict=False)]
