"""From a `model.tflite` to callable signatures. It is imported only for such a model."""
