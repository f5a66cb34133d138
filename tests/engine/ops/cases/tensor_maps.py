import numpy as np
import tensorflow as tf
from tensorflow.python.ops import composite_tensor_ops

from tests.support.oracle import floats, program, strings

raw = tf.raw_ops
KEYS = strings(["a", "b", "a"])


def filled(keys, values):
    handle = raw.EmptyTensorMap()
    for i in range(3):
        handle = raw.TensorMapInsert(input_handle=handle, key=keys[i], value=values[i])
    return handle


def use_map(keys, values, key):
    handle = filled(keys, values)
    rest = raw.TensorMapErase(input_handle=handle, key=key, value_dtype=values.dtype)
    return (
        raw.TensorMapLookup(input_handle=handle, key=key, value_dtype=values.dtype),
        [raw.TensorMapHasKey(input_handle=held, key=key) for held in (handle, rest)],
        [raw.TensorMapSize(input_handle=held) for held in (handle, rest)],
        raw.TensorMapStackKeys(input_handle=rest, key_dtype=keys.dtype),
    )


def through_variant(values, lengths):
    ragged = tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)
    variant = composite_tensor_ops.composite_tensor_to_variants(ragged)
    return composite_tensor_ops.composite_tensor_from_variant(
        variant, tf.type_spec_from_value(ragged)
    )


MAP_OPS = [f"TensorMap{v}" for v in ("Insert", "Erase", "Lookup", "HasKey", "Size", "StackKeys")]
CASES = [
    program(use_map, KEYS, floats(3, 2), strings("a"), ops=["EmptyTensorMap", *MAP_OPS]),
    program(use_map, np.int64([1, 2, 2]), KEYS, np.int64(1), ops=MAP_OPS, id="integer keys"),
    program(use_map, KEYS, floats(3), strings("c"), ops=MAP_OPS, id="absent key", fails=True),
    program(
        through_variant,
        floats(3),
        np.int64([1, 0, 2]),
        ops=[f"CompositeTensorVariant{way}Components" for way in ("From", "To")],
    ),
]
