"""Datasets that call a function. It gets an element, and then the tensors that it captured."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput, OutOfRange
from engine.ir.op import Runner
from engine.ops.arguments import scalar
from engine.ops.datasets.batches import batch
from engine.ops.datasets.dataset import (
    UNKNOWN,
    Dataset,
    Element,
    Holdings,
    as_variant,
    dataset_in,
    dataset_op,
    positive,
)

_AUTOTUNE = -1


def _call(function: Runner, captured: list[Any], element: Element) -> Sequence[Any]:
    return function(*element, *captured)


def _holds(predicate: Runner, captured: list[Any], element: Element) -> bool:
    answer = _call(predicate, captured, element)
    if len(answer) != 1 or answer[0].dtype != bool:
        raise InvalidInput("A dataset's predicate must return one boolean.")
    return scalar(answer[0], "A predicate's answer")


def _may_end(function: Callable[[Element], Element], is_error: bool, element: Element) -> Element:
    """To TensorFlow, OutOfRange means the end of a dataset."""
    try:
        return function(element)
    except OutOfRange as error:
        raise (InvalidInput(str(error)) if is_error else StopIteration) from error


@dataset_op("MapDataset", "ParallelMapDataset", "ParallelMapDatasetV2")
def map_elements(
    source: Dataset,
    captured: list[Any],
    *_parallelism: Array,
    f: Runner,
    preserve_cardinality: bool,
) -> Dataset:
    function = partial(_may_end, partial(_call, f, captured), preserve_cardinality)
    cardinality = source.cardinality if preserve_cardinality else UNKNOWN
    return Dataset(lambda: map(function, source.checked()), cardinality)


@dataset_op("MapAndBatchDataset")
def map_and_batch(
    source: Dataset,
    captured: list[Any],
    size: Array,
    _parallelism: Array,
    drops: Array,
    *,
    f: Runner,
    preserve_cardinality: bool,
) -> Dataset:
    mapped = map_elements(source, captured, f=f, preserve_cardinality=preserve_cardinality)
    return batch(mapped, size, drops)


@dataset_op("FilterDataset")
def filter_elements(source: Dataset, captured: list[Any], *, predicate: Runner) -> Dataset:
    return Dataset(lambda: filter(partial(_holds, predicate, captured), source.checked()))


@dataset_op("TakeWhileDataset")
def take_while(source: Dataset, captured: list[Any], *, predicate: Runner) -> Dataset:
    def taken() -> Iterator[Element]:
        for element in source.checked():
            if not _holds(predicate, captured, element):
                return
            yield element

    return Dataset(taken)


@dataset_op("ScanDataset")
def scan(
    source: Dataset,
    initial: list[Any],
    captured: list[Any],
    *,
    f: Runner,
    preserve_cardinality: bool,
) -> Dataset:
    def scanned() -> Iterator[Element]:
        state: Sequence[Any] = initial
        for element in source.checked():
            results = f(*state, *element, *captured)
            state = results[: len(initial)]
            yield results[len(initial) :]

    return Dataset(scanned, source.cardinality if preserve_cardinality else UNKNOWN)


@dataset_op("FlatMapDataset")
def flat_map(source: Dataset, captured: list[Any], *, f: Runner) -> Dataset:
    return interleave(source, captured, np.array(1), np.array(1), f=f)


@dataset_op(
    "InterleaveDataset",
    "ParallelInterleaveDatasetV2",
    "ParallelInterleaveDatasetV3",
    "ParallelInterleaveDatasetV4",
)
def interleave(
    source: Dataset, captured: list[Any], cycle: Array, block: Array, *_tuning: Array, f: Runner
) -> Dataset:
    is_free = scalar(cycle, "cycle_length") == _AUTOTUNE
    cycle_length = len(os.sched_getaffinity(0)) if is_free else positive(cycle, "cycle_length")
    block_length = positive(block, "block_length")

    def interleaved() -> Iterator[Element]:
        seeds, holdings, unused = source.checked(), Holdings(), cycle_length
        turns: deque[tuple[Element, Iterator[Element]] | None] = deque()  # None: a free place
        while unused or turns:
            turn, unused = (None, unused - 1) if unused else (turns.popleft(), 0)
            if turn is None:
                if (seed := next(seeds, None)) is None:
                    unused = 0
                    continue
                turn = holdings.add(seed), iter(dataset_in(*_call(f, captured, seed)))
            for _ in range(block_length):
                if (element := next(turn[1], None)) is None:
                    holdings.remove(turn[0])
                    turn = None
                    break
                yield element
            turns.append(turn)

    return Dataset(interleaved)


@dataset_op("GroupByWindowDataset")
def group_by_window(
    source: Dataset,
    for_key: list[Any],
    for_reduce: list[Any],
    for_size: list[Any],
    *,
    key_func: Runner,
    reduce_func: Runner,
    window_size_func: Runner,
) -> Dataset:
    def reduced(key: int, group: list[Element]) -> Dataset:
        window = as_variant(Dataset(lambda: group, len(group), source.shapes))
        return dataset_in(*reduce_func(np.array(key, np.int64), window, *for_reduce))

    def grouped() -> Iterator[Element]:
        groups: dict[int, tuple[int, list[Element]]] = {}
        holdings = Holdings()
        for element in source.checked():
            (tensor,) = _call(key_func, for_key, element)
            if (key := scalar(tensor, "A key")) not in groups:
                groups[key] = (
                    positive(window_size_func(tensor, *for_size)[0], "A window's size"),
                    [],
                )
            size, group = groups[key]
            group.append(holdings.add(element))
            if len(group) == size:
                yield from reduced(key, list(map(holdings.remove, groups.pop(key)[1])))
        for key in sorted(groups):
            yield from reduced(key, groups[key][1])

    return Dataset(grouped)
