import numpy as np
import tensorflow as tf

from tests.support.oracle import case, floats, ints, program

X = np.concatenate(
    [floats(20, 3, low=-7, high=7), np.arange(-12, 12).reshape(8, 3) / np.float32(4)]
).astype("float32")
LOW, HIGH = np.float32([-6.1, 0, -0.3]), np.float32([5, 3.3, 0])
ONE_RANGE = {"input_min": np.float32(-4), "input_max": np.float32(3)}
QUANTISED = {tf.qint8: tf.int8, tf.quint8: tf.uint8, tf.qint16: tf.int16, tf.quint16: tf.uint16}


def quantize(low, high, **attributes):
    def build(x):
        results = [
            tf.raw_ops.QuantizeV2(input=x, min_range=low, max_range=high, T=dtype, **attributes)
            for dtype in QUANTISED
        ]
        return [(tf.bitcast(q, QUANTISED[q.dtype]), *bounds) for q, *bounds in results]

    return program(build, X, ops=["QuantizeV2"], id=f"{low} {attributes}")


def dequantize(low, high, **attributes):
    types = QUANTISED | {tf.qint32: tf.int32}

    def build(*tensors):
        levels = [tf.bitcast(x, dtype) for x, dtype in zip(tensors, types, strict=True)]
        return [
            tf.raw_ops.Dequantize(input=q, min_range=low, max_range=high, **attributes)
            for q in levels
        ]

    inputs = [
        ints(9, 3, dtype=dtype.name, low=dtype.min, high=dtype.max) for dtype in types.values()
    ]
    return program(build, *inputs, ops=["Dequantize"], id=str(attributes))


CASES = [
    case("FakeQuantWithMinMaxArgs", inputs=X),
    case(
        "FakeQuantWithMinMaxArgs",
        inputs=X,
        min=0.5,
        max=4,
        num_bits=3,
        narrow_range=True,
        id="narrow",
    ),
    case("FakeQuantWithMinMaxArgs", inputs=X, min=1, max=1, fails=True, id="no range"),
    case("FakeQuantWithMinMaxVars", inputs=X, min=LOW[0], max=HIGH[0], num_bits=4),
    case("FakeQuantWithMinMaxVars", inputs=X, min=0.0, max=0.0, id="zero range"),
    case("FakeQuantWithMinMaxVarsPerChannel", inputs=X, min=LOW, max=HIGH),
    case(
        "FakeQuantWithMinMaxVarsPerChannel",
        inputs=X,
        min=LOW[:1],
        max=HIGH,
        fails=True,
        id="bounds",
    ),
    case(
        "QuantizeAndDequantize", input=X, range_given=True, input_min=-1, input_max=2, producer=21
    ),
    case("QuantizeAndDequantizeV2", input=X, **ONE_RANGE),
    case(
        "QuantizeAndDequantizeV2",
        input=X,
        **ONE_RANGE,
        range_given=True,
        num_bits=3,
        round_mode="HALF_UP",
        id="ties",
    ),
    case("QuantizeAndDequantizeV2", input=X * 0, **ONE_RANGE, id="zeros"),
    case(
        "QuantizeAndDequantizeV2",
        input=X,
        input_min=HIGH[0],
        input_max=LOW[0],
        range_given=True,
        fails=True,
        id="crossed",
    ),
    case("QuantizeAndDequantizeV3", input=X, **ONE_RANGE, num_bits=np.int32(5), signed_input=False),
    case(
        "QuantizeAndDequantizeV3",
        input=X,
        num_bits=8,
        id="channels",
        input_min=LOW,
        input_max=HIGH,
        range_given=True,
        narrow_range=True,
        axis=1,
    ),
    case(
        "QuantizeAndDequantizeV4",
        input=X.astype(float),
        input_min=np.zeros(3),
        input_max=np.zeros(3),
        axis=1,
        id="own ranges",
    ),
    *(quantize(-6.1, 5.0, mode=mode) for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")),
    quantize(1.0, 1.0),
    quantize(LOW, HIGH, axis=1, mode="SCALED", round_mode="HALF_TO_EVEN", narrow_range=True),
    *(dequantize(-6.1, 5.0, mode=mode) for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")),
    dequantize(LOW, HIGH, axis=1, mode="SCALED", narrow_range=True),
    dequantize(LOW, HIGH, axis=1, dtype=tf.bfloat16),
]
