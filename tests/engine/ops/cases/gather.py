import numpy as np
import tensorflow as tf

from tests.support.oracle import case, const, floats, ints, program, strings

X = floats(3, 4, 2)
WORDS = strings(["a", "b\0", "c"])


def from_variable(op, **attrs):
    def build(indices):
        return op(resource=tf.Variable(X).handle, indices=indices, dtype=tf.float32, **attrs)

    return build


rows = from_variable(tf.raw_ops.ResourceGather)
batched = from_variable(tf.raw_ops.ResourceGather, batch_dims=1)
cells = from_variable(tf.raw_ops.ResourceGatherNd)

CASES = [
    case("Gather", params=X, indices=np.int64([[2, 0]])),
    case("Gather", params=WORDS, indices=np.int32(1), id="one string"),
    case("GatherV2", params=const(X), indices=np.int32([2, 0, 2]), axis=0),
    case("GatherV2", params=X, indices=np.int16([3, 0]), axis=-2, id="inner axis"),
    case("GatherV2", params=X, indices=ints(3, 5, low=0, high=2), axis=2, batch_dims=1, id="batch"),
    case("GatherV2", params=X, indices=ints(3, 5, low=0, high=4), axis=1, batch_dims=-1, id="-1"),
    case(
        "GatherV2",
        params=X,
        indices=ints(3, 5, low=0, high=4),
        axis=0,
        batch_dims=1,
        fails=True,
        id="axis in the batch",
    ),
    case("GatherV2", params=const(X), indices=np.int32([-1]), axis=0, fails=True, id="negative"),
    case("GatherV2", params=const(X), indices=np.int32([3]), axis=0, fails=True, id="outside"),
    case(
        "GatherV2", params=X, indices=np.int32([[0]]), axis=1, batch_dims=1, fails=True, id="rows"
    ),
    case("GatherNd", params=X, indices=np.int32([[[2, 3]], [[0, 1]]])),
    case("GatherNd", params=WORDS, indices=np.int64([1]), id="one string"),
    case("GatherNd", params=X, indices=ints(2, 0), id="whole"),
    case(
        "GatherNd",
        params=X,
        indices=np.int32([[0, 4], [1, 1]]),
        bad_indices_policy="IGNORE",
        id="ignored",
    ),
    case("GatherNd", params=X, indices=np.int32([[0, -1]]), fails=True, id="negative"),
    case("GatherNd", params=X, indices=np.int32([[0] * 4]), fails=True, id="deep"),
    program(rows, np.int32([[2, 0]]), ops=["ResourceGather"]),
    program(batched, ints(3, 2, low=0, high=4), ops=["ResourceGather"], id="batch"),
    program(rows, np.int64([-1]), ops=["ResourceGather"], fails=True, id="negative"),
    program(cells, np.int32([[2, 3], [0, 0]]), ops=["ResourceGatherNd"]),
    case("Where", condition=X > 0),
    case("Where", condition=np.float32([0, np.nan, -0.0, 2]), id="numbers"),
    case("Where", condition=np.True_, fails=True, id="scalar"),
    case("DynamicPartition", data=X, partitions=ints(3, 4, low=0, high=3), num_partitions=4),
    case("DynamicPartition", data=WORDS, partitions=np.int32(1), num_partitions=2, id="scalar"),
    case(
        "DynamicPartition",
        data=WORDS,
        partitions=np.int32([0, 2, 1]),
        num_partitions=2,
        fails=True,
        id="outside",
    ),
    case("DynamicStitch", indices=[np.int32([1, 0, 2]), np.int32(1)], data=[X, X[2]]),
    case("DynamicStitch", indices=[np.int32([4, 0, 1])], data=[WORDS], id="gaps"),
    case("DynamicStitch", indices=[np.int32([1, -1, 0])], data=[X], fails=True, id="negative"),
    case("DynamicStitch", indices=[np.int32([1, 0])], data=[X], fails=True, id="shape"),
    case("ParallelDynamicStitch", indices=[np.int32([1, 3, 0]), np.int32([2])], data=[X, X[:1]]),
]
