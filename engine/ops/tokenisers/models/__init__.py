"""Reads and checks the models that tokenisers carry. Nothing in one is trusted."""
