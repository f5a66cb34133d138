"""Kernels of our own, in C, which run as custom ops inside ONNX Runtime's sessions."""
