"""A pipeline in an export, and the bounds on one that a request makes endless or huge."""

import time

import numpy as np
import pytest
import tensorflow as tf

import engine
from engine import EngineError, InvalidInput, limits
from engine.compile.breakdown import every_step
from engine.compile.package import Pickled
from engine.errors import DeadlineExceeded
from engine.ir.recipes import recording
from tests.support import oracle
from tests.support.oracle import assert_same, floats, program

Dataset = tf.data.Dataset


def test_a_mapped_network_is_frozen_compiled_and_handed_over(tmp_path):
    module = tf.Module()
    module.weights = tf.Variable(floats(4, 3))

    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def answer(x):
        batches = Dataset.from_tensor_slices(x).batch(2).map(lambda rows: rows @ module.weights)
        numbered = Dataset.zip(batches.unbatch(), Dataset.range(100).skip(1))
        rows = numbered.map(lambda row, n: row * tf.cast(n, tf.float32))
        return rows.batch(100).get_single_element()

    tf.saved_model.save(module, str(tmp_path), answer)
    with recording() as recipes:
        model = engine.load(tmp_path, engine.Options(device="cpu", threads=1))
    signature = Pickled(model, recipes).move_out().open().signature()
    for x in floats(5, 4), floats(1, 4):
        assert_same(*signature({"x": x}).values(), answer(x).numpy())
    assert not signature.stateful
    assert ("cpu", "Dot") in {
        (s.backend, n.op) for s in every_step(signature.plan) for n in s.nodes
    }


def run(build, number=2**62):
    traced = oracle.trace(program(lambda n: build(n).get_single_element(), np.int64(number)))
    return oracle.engine_signature(traced, "cpu", lambda _: ())({"in000": np.array(number)})


ENDLESS = {
    "skip": lambda n: Dataset.range(3).repeat().skip(n),
    "filter": lambda n: Dataset.range(n).filter(lambda i: i < 0),
    "empty passes": lambda n: Dataset.range(0).repeat(n),
    "empty inner datasets": lambda n: Dataset.range(n).flat_map(lambda _: Dataset.range(0)),
    "errors": lambda n: Dataset.range(n).map(lambda i: i // 0).ignore_errors(),
    "constants": lambda _: Dataset.range(2**62).skip(2**61),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_an_endless_pipeline_ends_at_the_deadline(name):
    token = limits.deadline.set(time.monotonic() + 0.1)
    try:
        with pytest.raises(DeadlineExceeded):
            run(ENDLESS[name])
    finally:
        limits.deadline.reset(token)


HUGE = {
    "batch": lambda n: Dataset.from_tensors(np.zeros(99)).repeat().batch(n),
    "strings": lambda _: Dataset.from_tensors(b"x" * 9999).repeat().batch(20),
    "padding": lambda n: Dataset.from_tensors([1]).padded_batch(1, tf.stack([n])),
    "shuffle": lambda n: Dataset.range(n).shuffle(n),
    "cache": lambda n: Dataset.range(n).cache().skip(n),
    "unique": lambda n: Dataset.range(n).unique().skip(n),
    "window": lambda n: Dataset.range(n).window(n).flat_map(lambda window: window),
    "groups": lambda n: Dataset.range(n).group_by_window(lambda i: i, lambda _, w: w, 2),
    "cycle": lambda n: Dataset.range(n).interleave(Dataset.range, n).skip(n),
}


@pytest.mark.parametrize("name", HUGE)
def test_what_a_pipeline_holds_is_bounded(name, monkeypatch):
    monkeypatch.setattr(limits, "max_tensor_bytes", 1 << 15)
    with pytest.raises(InvalidInput, match="max_tensor_bytes"):
        run(HUGE[name])


def test_a_cache_writes_no_file(tmp_path):
    with pytest.raises(EngineError, match="in memory only"):
        run(lambda n: Dataset.range(n).cache(str(tmp_path / "cache")), 1)
    assert not list(tmp_path.iterdir())


def test_errors_are_not_ignored_by_dropping_the_rest():
    with pytest.raises(EngineError, match="cannot go on after an error"):
        run(lambda n: Dataset.range(n).map(lambda i: 6 // i).batch(1).ignore_errors(), 2)
