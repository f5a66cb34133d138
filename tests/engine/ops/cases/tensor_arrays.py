import numpy as np
import tensorflow as tf

from tests.engine.ops.cases.variables import then
from tests.support.oracle import floats, program

raw, F32, I32 = tf.raw_ops, tf.float32, np.int32
X = floats(3, 2)
PRODUCERS = {"": 15, "V2": 19, "V3": None}  # the older versions were retired after these


class Array:
    """Calls one version of the ops, and passes the flow from each to the next."""

    def __init__(self, version, size=3, **attrs):
        self.version = version
        made = getattr(raw, f"TensorArray{version}")(size=size, dtype=F32, **attrs)
        self.handle, self.flow = made if version == "V3" else (made, tf.constant(0.0))

    def __call__(self, name, **arguments):
        op = getattr(raw, f"TensorArray{name}{self.version}")
        return op(handle=self.handle, flow_in=self.flow, **arguments)

    def change(self, name, **arguments):
        self.flow = self(name, **arguments)
        return self

    def write(self, index, value):
        return self.change("Write", index=index, value=value)

    def fill(self, x, indices=(0, 1, 2)):
        return self.change("Scatter", indices=indices, value=x)

    def read(self, index):
        return self("Read", index=index, dtype=F32)

    def gather(self, indices, **attrs):
        return self("Gather", indices=indices, dtype=F32, **attrs)


def read_twice(array):
    return then(array.read(0), lambda: array.read(0))


def read_after_closing(array):
    closed = then(
        array.flow, lambda: getattr(raw, f"TensorArrayClose{array.version}")(handle=array.handle)
    )
    return then(closed, lambda: array.read(0))


def gradient_sum(array, x, op="Grad", **arguments):
    made = getattr(raw, f"TensorArray{op}{array.version * (op == 'Grad')}")(
        handle=array.handle, flow_in=array.flow, source="s", **arguments
    )
    array.handle, array.flow = made if array.version == "V3" else (made, array.flow)
    return array.write(1, x).write(1, x).gather([0, 1])


def older_flow(x):
    array = Array("V3")
    written = [array("Write", index=i, value=x[: i + 1]) for i in range(2)]
    array.flow = written[0]
    return then(written[1], lambda: tf.shape(array.read(1)))


def stacked(version, x, pops=2, **arguments):
    handle = getattr(raw, f"Stack{version}")(elem_type=F32, **arguments)
    last, results = tf.no_op(), []
    for item in (x, -x):
        with tf.control_dependencies([last]):
            last = getattr(raw, f"StackPush{version}")(handle=handle, elem=item)
    for _ in range(pops):
        with tf.control_dependencies([last]):
            last = getattr(raw, f"StackPop{version}")(handle=handle, elem_type=F32)
        results.append(last)
    closed = then(last, lambda: getattr(raw, f"StackClose{version}")(handle=handle))
    return then(closed, lambda: tf.stack(results))


def cases(version, *rows):
    """A name that starts with "bad" is that of a case that TensorFlow rejects."""
    return [
        program(
            lambda *inputs, build=build: build(lambda *a, **k: Array(version, *a, **k), *inputs),
            *inputs,
            ops=[f"TensorArray{op}{version}" for op in [*ops.split(), ""]],
            id=name,
            fails=name.startswith("bad"),
            producer=PRODUCERS[version],
        )
        for ops, name, build, *inputs in rows
    ]


EVERY_VERSION = [
    ("Write Read", "", lambda new, x, i: new().write(i, x).read(2), X, I32(2)),
    ("Scatter Gather", "", lambda new, x, i: new().fill(x, i).gather([1, 2]), X, I32([2, 0, 1])),
    (
        "Split Concat",
        "",
        lambda new, x: new().change("Split", value=x, lengths=[2, 0, 1])("Concat", dtype=F32),
        X,
    ),
    ("Size", "grown", lambda new, x: new(dynamic_size=True).write(6, x)("Size"), X),
    ("Close", "bad: closed", lambda new, x: read_after_closing(new().fill(x)), X),
    ("Grad", "adds up", lambda new, x: gradient_sum(new().fill(x), x[0]), X),
]
CASES = [
    *(case for version in PRODUCERS for case in cases(version, *EVERY_VERSION)),
    *cases(
        "V3",
        ("Read", "kept", lambda new, x: read_twice(new(clear_after_read=False).fill(x)), X),
        ("Read", "unset, as declared", lambda new, i: new(element_shape=[2]).read(i), I32(1)),
        (
            "Read",
            "unset, like the others",
            lambda new, x: new(identical_element_shapes=True).write(0, x).read(1),
            X,
        ),
        ("Read", "bad: unset", lambda new, x: new().write(0, x).read(1), X),
        ("Read", "bad: cleared", lambda new, x: read_twice(new().fill(x)), X),
        ("Read", "bad index", lambda new, x, i: new().fill(x).read(i), X, I32(3)),
        ("Write", "bad: twice", lambda new, x: new().write(0, x).write(0, x).read(0), X),
        (
            "Write",
            "bad index",
            lambda new, x, i: new(dynamic_size=True).write(i, x)("Size"),
            X,
            I32(-1),
        ),
        ("Write", "bad shape", lambda new, x: new(element_shape=[None, 3]).write(0, x).read(0), X),
        (
            "Write",
            "bad: not identical",
            lambda new, x: new(identical_element_shapes=True).write(0, x).write(1, x[1:]).read(0),
            X,
        ),
        ("Scatter", "bad count", lambda new, x: new().fill(x, [0, 1]).read(0), X),
        ("Gather", "none", lambda new, i: new().gather(i, element_shape=[2]), I32([])),
        ("Gather", "bad: none of unknown shape", lambda new, i: new().gather(i), I32([])),
        (
            "Gather",
            "bad: mixed shapes",
            lambda new, x: new().write(0, x).write(1, x[1:]).gather([0, 1]),
            X,
        ),
        (
            "Split",
            "bad count",
            lambda new, x: new().change("Split", value=x, lengths=[2, 1]).read(0),
            X,
        ),
        (
            "Concat",
            "empty",
            lambda new, n: new(n)("Concat", dtype=F32, element_shape_except0=[2]),
            I32(0),
        ),
        ("Size", "bad size", lambda new, n: new(n)("Size"), I32(-1)),
    ),
    program(older_flow, X, ops=["TensorArrayWriteV3"], id="seen through an older flow"),
    program(
        lambda x: gradient_sum(Array("V3").fill(x), x, "GradWithShape", shape_to_prepend=[3]),
        X,
        ops=["TensorArrayGradWithShape"],
    ),
    program(
        lambda x: Array("").change("Unpack", value=x)("Pack", dtype=F32),
        X,
        ops=["TensorArrayUnpack", "TensorArrayPack"],
        producer=15,
    ),
    program(lambda x: stacked("", x), X, ops=["Stack", "StackPush", "StackPop", "StackClose"]),
    program(
        lambda x: stacked("V2", x, max_size=2),
        X,
        ops=["StackV2", "StackPushV2", "StackPopV2", "StackCloseV2"],
    ),
    program(lambda x: stacked("V2", x, max_size=1), X, ops=["StackPushV2"], fails=True, id="full"),
    program(
        lambda x: stacked("V2", x, 3, max_size=-1), X, ops=["StackPopV2"], fails=True, id="empty"
    ),
]
