"""TensorFlow Serving's protocol and Open Inference, as decode and encode pairs."""
