import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from engine.ops.core.plumbing import IDENTITIES
from tests.support.oracle import case, floats, program, strings

X = floats(2, 3)
SPECIAL = {"PlaceholderWithDefault", "DeepCopy", "RefIdentity", "XlaSharding"}


def through_reference(x):
    variable = tf.raw_ops.VariableV2(shape=[2, 3], dtype=tf.float32)
    return tf.raw_ops.RefIdentity(input=tf.raw_ops.Assign(ref=variable, value=x))


CASES = [
    *(case(op, input=X) for op in sorted(IDENTITIES - SPECIAL)),
    case("PlaceholderWithDefault", input=X, shape=[None, 3]),
    case("DeepCopy", x=X),
    program(lambda x: gen_xla_ops.xla_sharding(x), X, ops=["XlaSharding"]),
    program(through_reference, X, ops=["RefIdentity", "VariableV2", "Assign"]),
    case("IdentityN", input=[X, strings(["a"])]),
    program(lambda: tf.constant([b"a\0", b""]), ops=["Const"], id="zero bytes"),
    program(lambda: tf.constant(2.5, shape=[2, 2]), ops=["Const"], id="one value repeats"),
    case("Placeholder", dtype=tf.float32, fails=True),
    case("PlaceholderV2", dtype=tf.float32, shape=[1], producer=22, fails=True),
    case("NoOp"),
    case("Print", input=X, data=[X], first_n=0),
    case("PrintV2", input=strings(""), end=""),
    case("Assert", condition=np.True_, data=[X]),
    case("Assert", condition=np.False_, data=[strings("why"), X], fails=True, id="false"),
    case("Assert", condition=np.array([True]), data=[X], fails=True, id="vector"),
    case("CheckNumerics", tensor=X, message="m"),
    case("CheckNumerics", tensor=np.float32([1, np.nan]), message="m", fails=True, id="NaN"),
    case("CheckNumericsV2", tensor=np.float64([np.inf]), message="m", fails=True),
    case("EnsureShape", input=X, shape=[None, 3]),
    case("EnsureShape", input=X, shape=[None, 4], fails=True, id="size"),
    case("EnsureShape", input=X, shape=[None], fails=True, id="rank"),
]
