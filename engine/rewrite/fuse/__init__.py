"""Patterns that stand for one composite op."""
