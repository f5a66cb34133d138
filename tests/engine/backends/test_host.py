"""What the host back end promises beside right answers."""

import gc
import threading
import weakref

import numpy as np
import tensorflow as tf

import engine
from engine.backends.host.program import Instruction, assemble
from engine.ir.weights import WeightStore
from tests.support.served_models import count, export


def test_a_table_of_short_keys_takes_under_50_bytes_an_entry(tmp_path):
    entries, module = 200_000, tf.Module()
    words = tf.strings.join(["word", tf.as_string(tf.range(entries))])
    source = tf.lookup.KeyValueTensorInitializer(words, tf.range(entries, dtype=tf.int64))
    module.table = tf.lookup.StaticHashTable(source, -1)
    find = tf.function(lambda word: {"id": module.table.lookup(word)})
    spec = tf.TensorSpec([None], tf.string)
    tf.saved_model.save(module, str(tmp_path), find.get_concrete_function(spec))
    model = engine.load(tmp_path)
    assert 8 * entries < model.artifact.nbytes < 50 * entries
    found = model.predict({"word": np.array([b"word199999", b"word", b"word0"], object)})
    assert found["id"].tolist() == [199_999, -1, 0]


def test_a_brief_try_answers_a_short_loop_and_gives_up_on_a_long_one(tmp_path):
    export(tmp_path / "count", count)
    signature = engine.load(tmp_path / "count").signature("")
    assert signature.try_briefly(np.array(5)) == [5]
    assert signature.try_briefly(np.array(2**60)) is None


def test_a_loop_runs_in_one_call_without_python(tmp_path):
    export(tmp_path / "count", count)
    model, calls, answers = engine.load(tmp_path / "count"), [], []
    threading.setprofile(lambda _frame, event, _: calls.append(event))
    try:
        call = lambda: answers.append(model.predict({"end": np.array(100_000)}))  # noqa: E731
        (thread := threading.Thread(target=call)).start()
        thread.join()
    finally:
        threading.setprofile(None)
    assert answers[0]["reached"] == 100_000
    assert len(calls) < 5000


def test_a_cycle_through_a_program_is_collected():
    def fallback():
        pass

    fallback.program = assemble([], [Instruction(None, fallback, [], [])], [], WeightStore())
    alive = weakref.ref(fallback)
    del fallback
    gc.collect()
    assert alive() is None
