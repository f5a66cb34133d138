"""The native reader of Predict's inputs, beside protobuf's own library and TensorFlow's."""

import random

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow_serving.apis.predict_pb2 import PredictRequest

from app.protocols.tfserving.predict_proto import decode_inputs, parse_request
from app.protocols.unary import parsed
from app.protos import serving
from native import host_ops
from tests.support import clients
from tests.support.fuzzing import damaged, outcome


def proto(*arguments, **fields):
    return TensorProto(**clients.proto(*arguments, **fields))


NUMBERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
NUMBERS += ["float16", "float32", "float64"]
USUAL = {
    **{
        name: proto(name, [2, 3], tensor_content=np.arange(-2, 4).astype(name).tobytes())
        for name in NUMBERS
    },
    "floats": proto("float32", [2], float_val=[1.5, float("inf")]),
    "doubles": proto("float64", [1, 1], double_val=[-2.5]),
    "ints": proto("int32", [3], int_val=[-1, 300, 2**31 - 1]),
    "longs": proto("int64", [3], int64_val=[-(2**63), 0, 2**40]),
    "größe": tf.make_tensor_proto([[b"", b"\xff\0" * 70]]),
    "scalar": tf.make_tensor_proto(7),
    "large": tf.make_tensor_proto(np.arange(40_000, dtype="f")),
}
UNUSUAL = {
    "repeated": proto("float32", [4], float_val=[1, 2]),
    "empty": proto("int64", [0, 3]),
    "flags": proto("bool", [2], bool_val=[True, False]),
}


def message(**inputs):
    request = PredictRequest(model_spec={"name": "m"}, inputs=inputs, output_filter=["y"])
    return request.SerializeToString(deterministic=True)


def read(data):
    envelope, inputs = parse_request(data)
    return inputs | (decode_inputs(envelope.with_inputs) if envelope.with_inputs else {})


def test_usual_inputs_are_read_natively_and_others_are_left():
    rest, inputs = host_ops.split_predict(message(**USUAL, **UNUSUAL), 1 << 20)
    assert PredictRequest.FromString(rest) == PredictRequest.FromString(message(**UNUSUAL))
    assert inputs.keys() == USUAL.keys()
    for alias, array in inputs.items():
        np.testing.assert_array_equal(array, tf.make_ndarray(USUAL[alias]), strict=True)


def test_an_input_past_the_size_limit_is_left():
    data = message(x=USUAL["large"])
    assert host_ops.split_predict(data, 159_999) == (data, {})


@pytest.mark.parametrize("order", [1, -1])
def test_the_later_of_two_inputs_with_one_name_counts(order):
    first, last = [USUAL["floats"], UNUSUAL["repeated"]][::order]
    data = b"".join(PredictRequest(inputs={"x": x}).SerializeToString() for x in (first, last))
    np.testing.assert_array_equal(read(data)["x"], tf.make_ndarray(last))


@pytest.mark.filterwarnings("ignore:invalid value")
def test_damaged_messages_mean_what_they_do_to_protobuf():
    rng, tensors, refused = random.Random(4), [*USUAL.values(), *UNUSUAL.values()], 0

    def plainly(data):
        return decode_inputs(parsed(serving("PredictRequest"), data))

    for _ in range(4000):
        data = damaged(rng, message(a=rng.choice(tensors), b=rng.choice(tensors)))
        expected = outcome(plainly, data)
        assert outcome(read, data) == expected, data[:200]
        refused += expected == "refused"
    assert 200 < refused < 3800
