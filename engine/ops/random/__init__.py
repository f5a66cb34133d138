"""Random numbers, drawn as TensorFlow draws them."""
