"""Finds how much of a signature can run in a lower precision, and checks it."""
