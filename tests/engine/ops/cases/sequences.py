import numpy as np
import tensorflow as tf

from tests.support.oracle import case, const, ints


def sobol(dim, num_results, skip, **others):
    sizes = {"dim": dim, "num_results": num_results, "skip": skip}
    return case("SobolSample", **{name: np.int32(n) for name, n in sizes.items()}, **others)


def shuffle(index, max_index, seed=(7, -8, 9), dtype="int64", **others):
    index, max_index = np.array(index, dtype), np.array(max_index, dtype)
    return case(
        "RandomIndexShuffle", index=index, seed=const(np.int64(seed)), max_index=max_index, **others
    )


CASES = [
    sobol(5, 70, 0),
    sobol(40, 3, 1000, dtype=tf.float64, id="skipping"),
    sobol(21200, 2, 0x2AAAAAAA, dtype=tf.float64, tolerance=0, id="every dimension"),
    sobol(21201, 1, 0, fails=True, id="too many dimensions"),
    sobol(0, 1, 0, fails=True, id="no dimension"),
    sobol(1, 0, 0, fails=True, id="no points"),
    sobol(1, 1, -1, fails=True, id="negative skip"),
    sobol(1, 5, 2**31 - 4, fails=True, id="past the end"),
    shuffle(range(10), 9),
    shuffle(3, 70_000, id="scalar"),
    shuffle(0, 0, id="one place"),
    shuffle(range(301), 300, dtype="int32", rounds=40, id="rounds"),
    shuffle(2, [2, 9, 9, 255, 256, 2**16, 2**16 + 1, 2**40], id="ranges"),
    shuffle([1, 2**63], 2**64 - 1, dtype="uint64", rounds=80, id="widest"),
    shuffle(5, 100, seed=ints(4, 3), dtype="uint32", id="a seed each"),
    shuffle([1, 2], [3, 4, 5], fails=True, id="lengths differ"),
    shuffle(5, 4, fails=True, id="outside"),
]
