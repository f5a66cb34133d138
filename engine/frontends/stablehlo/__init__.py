"""Reads the StableHLO that JAX exports, and lowers it to core ops."""
