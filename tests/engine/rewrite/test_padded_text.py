"""An encoder behind a tokeniser that pads to the longest text."""

import tensorflow as tf

from tests.support import oracle
from tests.support.oracle import floats, strings

TEXTS = strings(["a b c d", "e", "f g"])


def attend(texts):
    ids = (tf.strings.to_hash_bucket_fast(tf.strings.split(texts), 19) + 1).to_tensor()
    x = tf.gather(floats(20, 8), ids) + tf.gather(floats(9, 8), tf.range(tf.shape(ids)[1]))
    scores = tf.matmul(x[:, None], x[:, None], transpose_b=True)
    mask = tf.fill(tf.shape(scores), True) & (ids > 0)[:, None, None]
    return tf.nn.softmax(tf.where(mask, scores, -1e9)) @ x[:, None]


def test_it_is_one_region_whose_mask_stays_narrow():
    case = oracle.program(attend, TEXTS)
    oracle.check(case, oracle.EACH_BACKEND)
    last = oracle.engine_signature(oracle.trace(case), "cpu", lambda _: [None]).plan.steps[-1]
    ops = {node.op for node in last.nodes}
    assert {"Range", "Softmax"} <= ops
    assert not {"Fill", "LogicalAnd"} & ops
