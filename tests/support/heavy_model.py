"""A model whose memory is nearly all weights, so that tests know how many fit in a budget."""

import numpy as np
import tensorflow as tf

from tests.support.served_models import signature

WEIGHT_BYTES = 16 << 20
ROOM_FOR_ONE = WEIGHT_BYTES * 7 // 4  # and for some tiny models


def heavy():
    x = tf.compat.v1.placeholder("float32", [None])
    table = np.arange(WEIGHT_BYTES // 4, dtype="float32")
    return {"serving_default": signature({"x": x}, {"y": tf.gather(table, tf.cast(x, "int32"))})}
