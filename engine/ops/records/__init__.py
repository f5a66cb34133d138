"""Serialised records."""
