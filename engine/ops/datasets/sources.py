"""Datasets that are made from tensors, or from the model's own files."""

import io
from collections.abc import Iterator

import numpy as np

from engine.dtypes import STRING, Array, DType
from engine.errors import InvalidInput, Unimplemented
from engine.ops.arguments import scalar
from engine.ops.context import Context
from engine.ops.datasets.dataset import INFINITE, Dataset, Element, dataset_op, rows_of

_INT64_MAX = 2**63 - 1


@dataset_op("TensorDataset")
def from_tensors(components: list[Array]) -> Dataset:
    return Dataset(lambda: [components], 1)


@dataset_op("TensorSliceDataset")
def from_slices(components: list[Array]) -> Dataset:
    rows_of(components)  # fails now if it must
    return Dataset(lambda: rows_of(components), len(components[0]))


@dataset_op("ListDataset")
def from_list(tensors: list[Array], *, output_types: tuple[DType, ...]) -> Dataset:
    width = len(output_types)
    elements = [tensors[start : start + width] for start in range(0, len(tensors), width)]
    return Dataset(lambda: elements, len(elements))


@dataset_op("RangeDataset")
def from_range(
    start: Array, stop: Array, step: Array, *, output_types: tuple[DType, ...]
) -> Dataset:
    first, last, stride = scalar(start, "start"), scalar(stop, "stop"), scalar(step, "step")
    if not stride:
        raise InvalidInput("A range's step must not be 0.")
    count = min(max(-((first - last) // stride), 0), _INT64_MAX)

    def numbers() -> Iterator[Element]:
        return ([np.array(n, np.int64).astype(output_types[0])] for n in range(first, last, stride))

    return Dataset(numbers, INFINITE if last == _INT64_MAX else count)  # as `enumerate` has it


@dataset_op("TextLineDataset")
def from_lines(names: Array, compression: Array, _buffer: Array, *, context: Context) -> Dataset:
    if scalar(compression, "compression_type"):
        raise Unimplemented("TextLineDataset cannot read compressed files.")
    if names.ndim > 1:
        raise InvalidInput(
            f"The file names must be a scalar or a list, not of shape {names.shape}."
        )

    def lines() -> Iterator[Element]:
        for name in names.flat:
            for line in io.BytesIO(context.read_file(name).replace(b"\r", b"")):
                yield [np.array(line.removesuffix(b"\n"), STRING)]

    return Dataset(lines)
