"""A model that a child process compiles arrives whole."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from tests.support.oracle import assert_same, floats
from tests.support.serving import ROOT

TABLE, MATRIX, IDS = floats(2048, 1024), floats(1024, 1100), np.array([0, 700, 1500], np.int32)
OPEN_AND_CALL = """
import io, sys, numpy as np, pathlib, engine, tempfile
from engine.compile.isolation import Nursery
folder = pathlib.Path(sys.argv[1])
if sys.argv[2] == "full":
    class Full(io.FileIO):
        def write(self, data):
            if len(data) > 1:
                raise OSError(28, "No space left on device")
            return super().write(data)
    tempfile.TemporaryFile = lambda **_: Full(folder / "spare", "w+")
if sys.argv[2] == "absent":
    tempfile.tempdir = str(folder / "absent")
(nursery := Nursery()).fork_now()
model, ids = nursery.compile(folder, engine.Options()).open(), np.load(folder / "ids.npy")
np.savez(folder / "fast", **model.predict({"ids": ids}))
np.savez(folder / "undeclared", **model.predict({"ids": ids[None]}))
"""


@pytest.mark.parametrize("temporary_folder", ["free", "full", "absent"])
def test_weights_that_overlap_and_those_that_only_a_fallback_reads(tmp_path, temporary_folder):
    module = tf.Module()
    module.table, module.matrix = tf.Variable(TABLE), tf.Variable(MATRIX)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)])
    def answer(ids):
        whole, later = tf.gather(module.table, ids), tf.gather(module.table[500:], ids)
        return {
            "whole": whole,
            "later": later,
            "product": tf.reshape(whole, [-1, 1024]) @ module.matrix,
        }

    tf.saved_model.save(module, str(tmp_path), answer)
    np.save(tmp_path / "ids", IDS)
    command = [sys.executable, "-c", OPEN_AND_CALL, tmp_path, temporary_folder]
    subprocess.run(command, cwd=ROOT, check=True)
    for alias, want in answer(IDS).items():
        assert_same(np.load(tmp_path / "fast.npz")[alias], want.numpy(), 1e-3)
        assert_same(
            np.load(tmp_path / "undeclared.npz")[alias].reshape(want.shape), want.numpy(), 1e-3
        )
