import numpy as np
import tensorflow as tf

from tests.support.oracle import case, floats, program, strings

raw, F32, I32 = tf.raw_ops, tf.float32, np.int32
X = floats(3, 2)


def function(body, *dtypes):
    return tf.function(body).get_concrete_function(*(tf.TensorSpec(None, d) for d in dtypes))


def branch(op):
    def build(predicate, x):
        sides = {
            "then_branch": function(lambda x: x + 1, F32),
            "else_branch": function(lambda x: x[0], F32),
        }
        return getattr(raw, op)(cond=predicate, input=[x], Tout=[F32], **sides)

    return build


def choose(op):
    def build(index, x):
        branches = [function(body, F32) for body in (lambda x: -x, lambda x: x[0], lambda x: x * x)]
        return getattr(raw, op)(branch_index=index, input=[x], Tout=[F32], branches=branches)

    return build


def count(start, limit, delta, x):
    body = function(lambda i, x: 2 * x + tf.cast(i, F32), tf.int32, F32)
    return raw.For(start=start, limit=limit, delta=delta, input=[x], body=body)


def halve_until_small(x):
    return tf.while_loop(
        lambda n, x: tf.reduce_max(tf.abs(x)) > 0.1, lambda n, x: (n + 1, x / 2), (0, x)
    )


def grow(steps, x):
    loose = (tf.TensorShape([]), tf.TensorShape([None, None]))
    count, grown = tf.while_loop(
        lambda i, _: i < steps,
        lambda i, x: (i + 1, tf.concat([x, x[:1]], 0)),
        (0, x),
        loose,
        maximum_iterations=4,
    )
    return count, grown, tf.shape(grown)


def two_counters(bound, x):
    def step(i, j, x):
        return i + 1, j + 1, x * tf.cast(i, F32) + tf.cast(j, F32)

    return tf.while_loop(lambda i, j, _: (i < bound) & (j < 9), step, (2, 5, x))


def accumulate(steps, x):
    total = tf.Variable(X)
    (done,) = tf.while_loop(lambda i: i < steps, lambda i: [(total.assign_add(x), i + 1)[1]], [0])
    with tf.control_dependencies([done]):
        return total.read_value()


def prefixes(x):
    """The items differ in shape from one iteration to the next."""

    def step(i, items):
        return i + 1, items.write(i, x[: i + 1])

    start = tf.TensorArray(F32, 3, infer_shape=False, clear_after_read=False)
    _, items = tf.while_loop(lambda i, _: i < 3, step, (0, start))
    return tf.equal(tf.shape(items.read(0))[0], tf.shape(items.read(2))[0]), items.concat()


def gradient_of_a_loop(x):
    def step(total, row):
        return tf.cond(row[0] > 0, lambda: tf.sin(tf.add_n([total, row])), lambda: tf.exp(row))

    return tf.gradients(tf.scan(step, x), x)


def sum_of_optionals(x):
    value = raw.OptionalFromValue(components=[x])
    total = raw.AddN(inputs=[value, raw.ZerosLike(x=value), value])
    return raw.OptionalGetValue(optional=total, output_types=[F32], output_shapes=[None])


def optional(predicate, x, dtype=F32):
    value = tf.cond(predicate, lambda: raw.OptionalFromValue(components=[x]), raw.OptionalNone)
    has_value = raw.OptionalHasValue(optional=value)
    return has_value, raw.OptionalGetValue(
        optional=value, output_types=[dtype], output_shapes=[None]
    )


def unused_value(predicate, x):
    return tf.cond(predicate, lambda: x, lambda: raw.FakeParam(dtype=F32, shape=[0, 2]))


PREDICATES = [np.True_, I32(0), np.float32(0.5), strings(""), np.array([False]), floats(0)]
CASES = [
    *(program(branch("StatelessIf"), p, X, ops=["StatelessIf"], id=repr(p)) for p in PREDICATES),
    program(branch("If"), np.False_, X, ops=["If"]),
    *(case("ToBool", input=p, id=repr(p)) for p in PREDICATES),
    *(
        program(choose("StatelessCase"), I32(i), X, ops=["StatelessCase"], id=str(i))
        for i in (-1, 0, 3)
    ),
    program(choose("Case"), I32(1), X, ops=["Case"]),
    program(choose("Case"), I32([1]), X, ops=["Case"], fails=True, id="vector"),
    *(
        program(count, *map(I32, b), X, ops=["For"], id=str(b))
        for b in [(1, 6, 2), (3, 0, -1), (2, 2, 0)]
    ),
    *(
        program(count, *map(I32, b), X, ops=["For"], id=str(b), fails=True)
        for b in [(3, 0, 1), (0, 3, 0)]
    ),
    program(halve_until_small, X, ops=["StatelessWhile"], id="until the data says so"),
    *(
        program(grow, I32(n), X, ops=["StatelessWhile"], id=f"growing {n} times")
        for n in (-1, 2, 9)
    ),
    *(
        program(two_counters, I32(n), X, ops=["StatelessWhile"], id=f"counting to {n}")
        for n in (-(2**31), 4, 99)
    ),
    program(prefixes, X, ops=["StatelessWhile"], id="items of different shapes"),
    program(accumulate, I32(3), X, ops=["While"], id="writes"),
    program(
        optional, np.True_, X, ops=["OptionalFromValue", "OptionalHasValue", "OptionalGetValue"]
    ),
    program(optional, np.False_, X, ops=["OptionalNone"], fails=True),
    program(
        lambda p, x: optional(p, x, tf.int32),
        np.True_,
        X,
        ops=["OptionalGetValue"],
        fails=True,
        id="dtype",
    ),
    program(
        lambda: raw.OptionalHasValue(optional=raw.OptionalNone()),
        ops=["OptionalNone"],
        id="has none",
    ),
    program(gradient_of_a_loop, X, ops=["AddN", "ZerosLike"], id="of lists"),
    program(sum_of_optionals, X, ops=["AddN", "ZerosLike"], id="of optionals"),
    program(unused_value, np.True_, X, ops=["FakeParam"]),
    case("DeviceIndex", device_names=["GPU", "TPU"]),
]
