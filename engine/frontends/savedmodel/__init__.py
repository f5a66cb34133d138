"""Reads a SavedModel's files."""
