"""MobileNetV2 with random weights, as a `model.tflite`."""

import tempfile
from pathlib import Path

import numpy as np

Requests = dict[str, dict[str, np.ndarray]]

_ALIAS = "serving_default_image"  # TensorFlow Serving's name for the input "image"
_SIZE = (224, 224, 3)


def export_float(directory: Path) -> Requests:
    return _export(directory, quantise=False)


def export_int8(directory: Path) -> Requests:
    """All arithmetic is in int8. Inputs and outputs are floats, as by the converter's default."""
    return _export(directory, quantise=True)


def _export(directory: Path, quantise: bool) -> Requests:
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    images = np.random.default_rng(0).uniform(-1, 1, (8, *_SIZE)).astype(np.float32)
    network = keras.applications.MobileNetV2(
        weights=None, input_tensor=keras.Input(_SIZE, name="image")
    )
    # With untrained statistics the activations fade to zero, and quantise to nothing.
    for layer in network.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    network(images, training=True)
    with tempfile.TemporaryDirectory() as source:
        network.export(source, verbose=False)
        converter = tf.lite.TFLiteConverter.from_saved_model(source)
        if quantise:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: ([image[None]] for image in images)
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        content = converter.convert()
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "model.tflite").write_bytes(content)
    return {"1 image": {_ALIAS: images[:1]}, "8 images": {_ALIAS: images}}
