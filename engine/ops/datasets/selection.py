"""Datasets that choose, repeat, order or combine the elements of others."""

import itertools
import secrets
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from engine.dtypes import Array
from engine.errors import FailedPrecondition, InvalidInput, Unimplemented
from engine.ir.op import Effect
from engine.ops.arguments import scalar
from engine.ops.datasets.dataset import (
    INFINITE,
    UNKNOWN,
    CannotResume,
    Dataset,
    Element,
    Holdings,
    dataset_in,
    dataset_op,
    positive,
    up_to,
)
from engine.ops.random.philox import Philox
from engine.ops.registry import op

_BLOCKS_AT_ONCE = 64


class _WrongCardinality(InvalidInput):
    code = FailedPrecondition.code


@dataset_op(
    "MaxIntraOpParallelismDataset",
    "ModelDataset",
    "OptimizeDataset",
    "OptimizeDatasetV2",
    "OptionsDataset",
    "PrefetchDataset",
    "PrivateThreadPoolDataset",
    "RewriteDataset",
)
def tuned(source: Dataset, *_settings: Array) -> Dataset:
    """These change only how TensorFlow would schedule the work."""
    return source


@dataset_op("TakeDataset")
def take(source: Dataset, count: Array) -> Dataset:
    if (most := scalar(count, "count")) < 0:
        return source
    known = most if source.cardinality == INFINITE else min(source.cardinality, most)
    return Dataset(lambda: (e for _, e in zip(range(most), source, strict=False)), known)


@dataset_op("SkipDataset")
def skip(source: Dataset, count: Array) -> Dataset:
    skipped, total = scalar(count, "count"), source.cardinality
    if skipped < 0:
        return Dataset(list, min(total, 0))
    left = total if total < 0 else max(total - skipped, 0)
    return Dataset(lambda: (e for i, e in enumerate(source) if i >= skipped), left)


@dataset_op("ShardDataset")
def shard(source: Dataset, num_shards: Array, index: Array) -> Dataset:
    shards, own, total = (
        positive(num_shards, "num_shards"),
        scalar(index, "index"),
        source.cardinality,
    )
    if not 0 <= own < shards:
        raise InvalidInput(f"Shard {own} is not in [0, {shards}).")
    share = total if total < 0 else len(range(own, total, shards))
    return Dataset(lambda: (e for i, e in enumerate(source) if i % shards == own), share)


@dataset_op("RepeatDataset")
def repeat(source: Dataset, count: Array) -> Dataset:
    times, total = scalar(count, "count"), source.cardinality

    def repeated() -> Iterator[Element]:
        for _ in itertools.count() if times < 0 else range(times):
            element = None
            for element in source:
                yield element
            if element is None and times < 0:
                return

    if not (times and total):
        return Dataset(repeated, 0)
    return Dataset(repeated, INFINITE if times < 0 else total if total < 0 else total * times)


@dataset_op("ConcatenateDataset")
def concatenate(source: Dataset, another: Array) -> Dataset:
    parts = source, dataset_in(another)
    counts = [part.cardinality for part in parts]
    total = INFINITE if INFINITE in counts else UNKNOWN if UNKNOWN in counts else sum(counts)
    return Dataset(lambda: (element for part in parts for element in part), total)


@dataset_op("ZipDataset")
def zip_datasets(variants: list[Array]) -> Dataset:
    sources = list(map(dataset_in, variants))
    count = min((s.cardinality for s in sources if s.cardinality != INFINITE), default=INFINITE)
    return Dataset(
        lambda: ([x for e in row for x in e] for row in zip(*sources, strict=False)), count
    )


@dataset_op("DirectedInterleaveDataset")
def choose(selector: Dataset, variants: list[Array], *, stop_on_empty_dataset: bool) -> Dataset:
    sources = list(map(dataset_in, variants))

    def chosen() -> Iterator[Element]:
        passes = dict(enumerate(map(iter, sources)))
        for (tensor,) in selector:
            if not 0 <= (choice := scalar(tensor, "A choice")) < len(sources):
                raise InvalidInput(f"Choice {choice} is not in [0, {len(sources)}).")
            if choice in passes and (element := next(passes[choice], None)) is not None:
                yield element
                continue
            passes.pop(choice, None)
            if stop_on_empty_dataset or not passes:
                return

    is_endless = any(source.cardinality == INFINITE for source in sources)
    return Dataset(chosen, INFINITE if is_endless else UNKNOWN)


@dataset_op("UniqueDataset")
def unique(source: Dataset) -> Dataset:
    def first_of_each() -> Iterator[Element]:
        seen, holdings = set(), Holdings()
        for element in source:
            if (key := (element[0].shape, *element[0].flat)) not in seen:
                seen.add(key)
                yield holdings.add(element)

    return Dataset(first_of_each)


@dataset_op("IgnoreErrorsDataset")
def ignore_errors(source: Dataset) -> Dataset:
    def good() -> Iterator[Element]:
        elements = iter(source)
        while True:
            try:
                yield from elements
                return
            except CannotResume:
                raise
            except (InvalidInput, FailedPrecondition):
                continue

    return Dataset(good)


@dataset_op("AssertCardinalityDataset")
def assert_cardinality(source: Dataset, cardinality: Array) -> Dataset:
    expected = scalar(cardinality, "cardinality")

    def counted() -> Iterator[Element]:
        count = 0
        for count, element in enumerate(source, 1):
            if count > expected != INFINITE:
                break
            yield element
        if count != expected:
            found = f"at least {count}" if count > expected >= 0 else count
            raise _WrongCardinality(
                f"The dataset should have {expected} elements, but has {found}."
            )

    return Dataset(counted, expected)


@op("DummyMemoryCache", "DummySeedGenerator", effect=Effect.SCRATCH)
def no_resource() -> object:
    """Stands for state that TensorFlow keeps between calls only in eager mode."""
    return object()


@dataset_op("CacheDataset", "CacheDatasetV2", effect=Effect.SCRATCH)
def cache(source: Dataset, filename: Array, *_resource: Any) -> Dataset:
    if scalar(filename, "filename"):
        raise Unimplemented("A dataset can be cached in memory only: a model may write no file.")
    finished: list[list[Element]] = []

    def recorded() -> Iterator[Element]:
        elements, holdings = [], Holdings()
        for element in source:
            elements.append(holdings.add(element))
            yield element
        finished[:] = [elements]

    return Dataset(lambda: finished[0] if finished else recorded(), source.cardinality)


def _words(seed: int, seed2: int) -> Iterator[int]:
    generator = Philox.of(seed, 0, seed2)
    for first in itertools.count(0, _BLOCKS_AT_ONCE):
        yield from generator.blocks(np.arange(first, first + _BLOCKS_AT_ONCE)).ravel().tolist()


@dataset_op("ShuffleDataset", "ShuffleDatasetV3", effect=Effect.RANDOM)
def shuffle(
    source: Dataset,
    buffer_size: Array,
    seed: Array,
    seed2: Array,
    *_resource: Any,
    reshuffle_each_iteration: bool,
) -> Dataset:
    is_whole = scalar(buffer_size, "buffer_size") == UNKNOWN
    size = 2**63 if is_whole else positive(buffer_size, "buffer_size")
    seeds = scalar(seed, "seed"), scalar(seed2, "seed2")
    seeds = seeds if any(seeds) else (secrets.randbits(64), secrets.randbits(64))
    fresh = _words(*seeds)

    def shuffled(words: Iterator[int]) -> Iterator[Element]:
        elements, holdings, held = iter(source), Holdings(), deque[Element]()
        while True:
            held += map(holdings.add, up_to(size - len(held), elements))
            if not held:
                return
            chosen = next(words) % len(held)
            held[0], held[chosen] = held[chosen], held[0]
            yield holdings.remove(held.popleft())

    def start() -> Iterator[Element]:
        return shuffled(
            _words(*((next(fresh), next(fresh)) if reshuffle_each_iteration else seeds))
        )

    return Dataset(start, source.cardinality)
