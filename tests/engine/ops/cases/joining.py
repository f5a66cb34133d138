import numpy as np
import tensorflow as tf

from tests.support.oracle import case, floats, program, strings

X, Y = floats(2, 6), floats(2, 6, seed=1)
WORDS = strings(["a", "b\0"])


def split_by_width(sizes, rest, dtype=tf.int32, **expectations):
    def split(x, other):
        return tf.split(x, sizes(tf.shape(other, dtype)[1]), axis=1)

    name = f"computed sizes, and the rest: {rest}"
    return program(split, X, floats(2, 2), ops=["SplitV"], id=name, **expectations)


CASES = [
    case("Pack", values=[X, Y], axis=-1),
    case("Pack", values=[strings("a"), strings("")], id="strings"),
    case("Pack", values=[X, floats(1, 6)], fails=True, id="shapes"),
    case("Unpack", value=X, num=6, axis=1),
    case("Unpack", value=WORDS, num=2, id="strings"),
    case("Unpack", value=X, num=3, fails=True, id="count"),
    case("ConcatV2", values=[X, floats(2, 0), Y], axis=-1),
    case("ConcatV2", values=[WORDS, WORDS], axis=np.int64(0), id="strings"),
    case("ConcatV2", values=[np.float32(1), np.float32(2)], axis=0, fails=True, id="scalars"),
    case("ConcatV2", values=[X, floats(3, 6)], axis=1, fails=True, id="shapes"),
    case("ConcatV2", values=[X, floats(0)], axis=0, fails=True, id="ranks"),
    case("Concat", concat_dim=1, values=[X, Y]),
    case("ConcatOffset", concat_dim=1, shape=[np.int32([2, 3]), np.int32([2, 5])]),
    case(
        "ConcatOffset",
        concat_dim=0,
        shape=[np.int32([2, 3]), np.int32([2, 5])],
        fails=True,
        id="sizes",
    ),
    program(
        lambda *rows: tf.parallel_stack([tf.ensure_shape(row, [6]) for row in rows]),
        *X,
        ops=["ParallelConcat"],
    ),
    case("Split", axis=-1, value=X, num_split=3),
    case("Split", axis=0, value=WORDS, num_split=1, id="one part"),
    case("Split", axis=1, value=X, num_split=4, fails=True, id="uneven"),
    case("SplitV", value=X, size_splits=[1, -1, 0], axis=1, num_split=3),
    case(
        "SplitV", value=X, size_splits=np.int32([7, -1]), axis=1, num_split=2, fails=True, id="over"
    ),
    case(
        "SplitV", value=X, size_splits=np.int32([-1, -1]), axis=1, num_split=2, fails=True, id="two"
    ),
    split_by_width(lambda width: [width, -1], "last"),
    split_by_width(lambda width: [-1, width, 1], "first", tf.int64),
    split_by_width(lambda width: [width + 5, -1], "none", fails=True),
    case("Tile", input=X, multiples=[1, 2]),
    case("Tile", input=WORDS, multiples=np.int64([3]), id="strings"),
    case("Tile", input=X, multiples=np.int32([0, 2]), id="none"),
    case("Tile", input=X, multiples=np.int32([2]), fails=True, id="too few"),
    case("Tile", input=X, multiples=np.int32([1, -1]), fails=True, id="negative"),
]
