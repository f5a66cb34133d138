"""Exports small models, and checks how they are served."""

import keras
import numpy as np
import tensorflow as tf

import engine
from engine.runtime.plan import REFERENCE
from tests.support.oracle import assert_same

GROUPS = [slice(None), slice(0, 1), slice(1, 2), slice(2, 4)]


def export_layers(directory, network, *inputs):
    """Through Keras's own exporter. `network` maps Keras inputs to outputs."""
    keras.utils.set_random_seed(0)
    given = [
        keras.Input(x.shape[1:], dtype="string" if x.dtype == object else x.dtype, name=f"in{i}")
        for i, x in enumerate(inputs)
    ]
    model = keras.Model(given, network(*given))
    norms = [x for x in model._flatten_layers() if isinstance(x, keras.layers.BatchNormalization)]
    for norm in norms:
        norm.momentum = 0.0  # untrained statistics would make the activations vanish
    if norms:
        model(list(inputs), training=True)
    model.export(str(directory), verbose=False)


def export_function(directory, function, *inputs, any_size=()):
    """`any_size` are the axes, besides the batch, that the signature leaves open."""
    specs = [
        tf.TensorSpec(
            [None if axis in (0, *any_size) else size for axis, size in enumerate(x.shape)],
            tf.string if x.dtype == object else x.dtype,
            f"in{position}",
        )
        for position, x in enumerate(inputs)
    ]
    signature = tf.function(function).get_concrete_function(*specs)
    tf.saved_model.save(tf.Module(), str(directory), signatures=signature)


def check_export(directory, *inputs):
    """Compare both back ends with TensorFlow at several batch sizes, and return the CPU's."""
    signatures = [
        engine.load(directory, engine.Options(device=device, threads=1)).signature()
        for device in ("reference", "cpu")
    ]
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        loaded = tf.compat.v1.saved_model.loader.load(session, ["serve"], str(directory))
        definition = loaded.signature_def["serving_default"]
        fetches = {alias: info.name for alias, info in definition.outputs.items()}
        for group in GROUPS:
            fed = {f"in{position}": x[group] for position, x in enumerate(inputs)}
            wanted = session.run(fetches, {definition.inputs[k].name: v for k, v in fed.items()})
            for signature in signatures:
                for alias, got in signature(fed).items():
                    assert_same(got, np.asarray(wanted[alias]), 2e-4, f"{alias} of rows {group}")
    return signatures[-1]


def assert_one_batched_region(signature):
    steps = signature.plan.steps
    assert [step.nodes[0].op for step in steps if step.backend == REFERENCE] == []
    assert len(steps) == 1
    assert signature.unbatchable_reason is None
