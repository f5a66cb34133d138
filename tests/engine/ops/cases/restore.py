from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import tensorflow as tf

from tests.support.oracle import floats, program, strings

_TEMPORARY = TemporaryDirectory()
DIRECTORY = Path(_TEMPORARY.name)
WEIGHTS = floats(6, 4)


@cache
def checkpoint():
    """TensorFlow writes it, with `parts` as two slices."""
    prefix = str(DIRECTORY / "variables")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        save = tf.raw_ops.SaveV2(
            prefix=prefix,
            tensor_names=["whole", "words", "step", "parts", "parts"],
            shape_and_slices=["", "", "", "6 4 0,2:-", "6 4 2,4:-"],
            tensors=[WEIGHTS, strings(["a\0", ""]), 7, WEIGHTS[:2], WEIGHTS[2:]],
        )
        session.run(save)
    return prefix


def restore(*wanted, **expectations):
    def build():
        names, slices, dtypes = map(list, zip(*wanted, strict=True))
        return tf.raw_ops.RestoreV2(
            prefix=checkpoint(), tensor_names=names, shape_and_slices=slices, dtypes=dtypes
        )

    return program(build, ops=["RestoreV2"], directory=DIRECTORY, **expectations)


def read_file(name, **expectations):
    def build():
        (DIRECTORY / "notes").write_bytes(b"\xef\xbb\xbfone\r\n\0")
        return tf.io.read_file(str(DIRECTORY / name))

    return program(build, ops=["ReadFile"], directory=DIRECTORY, **expectations)


CASES = [
    restore(("whole", "", tf.float32), ("words", "", tf.string), ("step", "", tf.int32)),
    restore(("parts", "", tf.float32), id="whole from slices"),
    restore(("parts", "6 4 1,3:2,2", tf.float32), id="across slices"),
    restore(("whole", "6 4 -:1,2", tf.float32), id="slice of a whole"),
    restore(("absent", "", tf.float32), fails=True, id="name"),
    restore(("whole", "", tf.int32), fails=True, id="dtype"),
    restore(("whole", "5 4 0,2:-", tf.float32), fails=True, id="shape"),
    read_file("notes"),
    read_file("absent", fails=True, id="missing"),
]
