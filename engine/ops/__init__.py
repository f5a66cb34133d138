"""The reference kernels: what each TensorFlow op means, in NumPy."""
