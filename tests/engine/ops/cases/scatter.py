import numpy as np
import tensorflow as tf

from tests.support.oracle import case, floats, ints, program, strings

X = floats(4, 3)
WORDS = strings(["a", "b", "c"])
ROWS, UPDATES = np.int32([3, 0, 3]), floats(3, 3, seed=1)
ND_KINDS = ["Update", "Add", "Sub", "Min", "Max"]


def on_variable(op, indices, updates, start=X, **expectations):
    """The variable's value before and after the op."""

    def build(indices, updates):
        is_resource = op.startswith("Resource")
        variable = tf.compat.v1.Variable(start, use_resource=is_resource)
        target = variable.handle if is_resource else variable._ref()
        key = "resource" if is_resource and "Nd" not in op else "ref"
        before = [variable.read_value()] if is_resource else []
        with tf.control_dependencies(before):
            done = getattr(tf.raw_ops, op)(**{key: target}, indices=indices, updates=updates)
        with tf.control_dependencies([done]):
            return [*before, variable.read_value()]

    return program(build, indices, updates, ops=[op], **expectations)


def into(op, tensor, indices, updates, **more):
    return case(op, tensor=tensor, indices=np.int32(indices), updates=updates, **more)


CASES = [
    case("ScatterNd", indices=ROWS[:, None], updates=UPDATES, shape=[5, 3]),
    case(
        "ScatterNd",
        indices=np.int64([[0], [0]]),
        updates=np.array([True, False]),
        shape=np.int64([2]),
        id="bool",
    ),
    case("ScatterNd", indices=np.int32([[2], [0], [2]]), updates=WORDS, shape=[4], id="strings"),
    case("ScatterNd", indices=ints(0, 1), updates=floats(0), shape=[2], id="none"),
    case(
        "ScatterNd",
        indices=np.int32([[-1]]),
        updates=floats(1),
        shape=[2],
        fails=True,
        id="negative",
    ),
    case(
        "ScatterNd",
        indices=np.int32([[0]]),
        updates=floats(1),
        shape=[2, 2],
        fails=True,
        id="shape",
    ),
    *(into(f"TensorScatter{kind}", X, ROWS[:, None], UPDATES) for kind in ND_KINDS),
    into("TensorScatterUpdate", WORDS, [[2], [0]], WORDS[:2], id="strings"),
    into(
        "TensorScatterAdd",
        X,
        [[0, 3], [1, 1]],
        floats(2),
        bad_indices_policy="IGNORE",
        id="ignored",
    ),
    into("TensorScatterAdd", X, [[0, 3]], floats(1), fails=True, id="outside"),
    case("ScatterNdNonAliasingAdd", input=X, indices=ROWS[:, None], updates=UPDATES),
    *(
        on_variable(f"{prefix}Scatter{kind}", ROWS, UPDATES)
        for prefix in ("", "Resource")
        for kind in [*ND_KINDS, "Mul", "Div"]
    ),
    *(
        on_variable(f"{prefix}ScatterNd{kind}", ROWS[:, None], UPDATES)
        for prefix in ("", "Resource")
        for kind in ND_KINDS
    ),
    on_variable("ResourceScatterAdd", ROWS[None], np.float32(2), id="scalar update"),
    on_variable("ResourceScatterUpdate", np.int32(1), strings("z"), WORDS, id="string"),
    on_variable("ResourceScatterAdd", np.int32([-1]), UPDATES[:1], fails=True, id="negative"),
    on_variable("ResourceScatterAdd", ROWS, UPDATES[:1], fails=True, id="shape"),
    on_variable(
        "ResourceScatterDiv", ROWS, np.int32([2, -2, -3]), np.int32([7, 1, 1, -27]), id="int"
    ),
    on_variable("ResourceScatterDiv", ROWS, np.int32([2, 0, 1]), ints(4), fails=True, id="by zero"),
    *(
        case(f"Inplace{kind}", x=X, i=np.int32([-1, 5]), v=X[:2])
        for kind in ("Update", "Add", "Sub")
    ),
    case("InplaceUpdate", x=X, i=np.int32([0]), v=X[:2], fails=True, id="shape"),
]
