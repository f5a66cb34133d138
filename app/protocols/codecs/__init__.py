"""Tensors to and from the forms that they take on the wire."""
