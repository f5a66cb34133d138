"""Writes requests in TensorFlow Serving's warm-up format."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog


def write_requests(path: Path, requests: Iterable[dict[str, np.ndarray]]) -> None:
    path.parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as file:
        for inputs in requests:
            log = PredictionLog()
            log.predict_log.request.model_spec.signature_name = "serving_default"
            for alias, value in inputs.items():
                log.predict_log.request.inputs[alias].CopyFrom(tf.make_tensor_proto(value))
            file.write(log.SerializeToString())
