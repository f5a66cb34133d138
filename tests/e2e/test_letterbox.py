"""A rounding that TensorFlow's graph optimiser changes, and that decides an image's size."""

import tensorflow as tf

from tests.support.exports import check_export, export_function
from tests.support.oracle import floats


def test_resize_with_pad_keeps_tensorflows_size(tmp_path):
    def letterbox(images):
        return tf.image.resize_with_pad(images, 12, 12)

    export_function(tmp_path, letterbox, floats(4, 9, 9, 1), any_size=(1, 2))
    for width in range(20, 28):
        check_export(tmp_path, floats(4, 9, width, 1))
