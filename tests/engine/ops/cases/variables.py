import numpy as np
import tensorflow as tf

from tests.support.oracle import floats, program, strings

raw = tf.raw_ops
X, Y = floats(2, 3), floats(2, 3, seed=1)


def then(done, build):
    with tf.control_dependencies([done]):
        return build()


def handle(dtype=tf.float32):
    return raw.VarHandleOp(dtype=dtype, shape=None, shared_name="v")


def read(resource, dtype=tf.float32):
    return raw.ReadVariableOp(resource=resource, dtype=dtype)


def write_resource(op, fails=False, value=Y, id="", **attrs):
    def build(first, second):
        resource = handle()
        before = then(raw.AssignVariableOp(resource=resource, value=first), lambda: read(resource))
        done = then(before, lambda: getattr(raw, op)(resource=resource, value=second, **attrs))
        return before, then(done, lambda: read(resource))

    return program(build, X, value, ops=[op, "VarHandleOp", "ReadVariableOp"], fails=fails, id=id)


def write_reference(op, fails=False, value=Y, id="", kind="VariableV2", **attrs):
    def build(first, second):
        reference = raw.Assign(ref=getattr(raw, kind)(shape=[2, 3], dtype=tf.float32), value=first)
        return getattr(raw, op)(ref=reference, value=second, **attrs)

    return program(build, X, value, ops=[op, kind], fails=fails, id=id)


def resource_initialised(x):
    resource = handle()
    before = raw.VarIsInitializedOp(resource=resource)
    done = then(before, lambda: raw.AssignVariableOp(resource=resource, value=x))
    return before, then(done, lambda: raw.VarIsInitializedOp(resource=resource))


def reference_initialised(x):
    empty, full = (raw.VariableV2(shape=[2, 3], dtype=tf.float32) for _ in range(2))
    return [raw.IsVariableInitialized(ref=ref) for ref in (empty, raw.Assign(ref=full, value=x))]


def after(op, observe):
    def build():
        resource = tf.Variable(X).handle
        return then(op(resource=resource), lambda: observe(resource))

    return build


def count(resource, limit):
    def build():
        counter = tf.compat.v1.Variable(3, use_resource=resource)
        before = counter.count_up_to(limit)
        return before, then(before, counter.read_value)

    return build


def accumulate(x, y):
    total = raw.TemporaryVariable(shape=[2, 3], dtype=tf.float32, var_name="total")
    total = raw.AssignAdd(ref=raw.Assign(ref=total, value=x), value=y)
    return raw.DestroyTemporaryVariable(ref=total, var_name="total")


def in_critical_section(x):
    total = tf.Variable(X)
    return tf.CriticalSection().execute(lambda: total.assign_add(x))


def read_as_wrong_dtype():
    return read(tf.compat.v1.placeholder_with_default(tf.Variable(X).handle, []), tf.int32)


CASES = [
    write_resource("AssignVariableOp", value=floats(4)),
    write_resource("AssignVariableOp", True, floats(4), "validated", validate_shape=True),
    *(write_resource(f"Assign{kind}VariableOp") for kind in ("Add", "Sub")),
    write_resource("AssignAddVariableOp", True, floats(3), "no broadcasting"),
    write_reference("Assign", value=floats(4), validate_shape=False, kind="Variable"),
    write_reference("Assign", True, floats(4), "validated"),
    *(write_reference(f"Assign{kind}") for kind in ("Add", "Sub")),
    write_reference("AssignSub", True, floats(3), "no broadcasting"),
    program(
        lambda x: tf.Variable("a").assign(x), strings("b\0"), ops=["AssignVariableOp"], id="string"
    ),
    program(
        lambda x: tf.Variable(1).assign_add(x),
        np.int32(2),
        ops=["AssignAddVariableOp"],
        id="scalar",
    ),
    program(lambda: read(handle()), ops=["ReadVariableOp"], fails=True, id="no value"),
    program(read_as_wrong_dtype, ops=["ReadVariableOp"], fails=True, id="dtype"),
    program(resource_initialised, X, ops=["VarIsInitializedOp"]),
    program(reference_initialised, X, ops=["IsVariableInitialized"]),
    program(lambda: raw.VariableShape(input=tf.Variable(X).handle), ops=["VariableShape"]),
    program(after(raw.DisableCopyOnRead, read), ops=["DisableCopyOnRead"]),
    program(
        after(raw.DestroyResourceOp, lambda resource: raw.VarIsInitializedOp(resource=resource)),
        ops=["DestroyResourceOp"],
    ),
    program(count(True, 4), ops=["ResourceCountUpTo"]),
    program(count(False, 4), ops=["CountUpTo"]),
    program(count(False, 3), ops=["CountUpTo"], fails=True, id="at the limit"),
    program(accumulate, X, Y, ops=["TemporaryVariable", "DestroyTemporaryVariable"]),
    program(in_critical_section, Y, ops=["MutexV2", "MutexLock", "ConsumeMutexLock"]),
]
