"""Decision forests of YDF and TensorFlow Decision Forests."""
