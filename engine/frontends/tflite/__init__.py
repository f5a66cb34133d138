"""Reads, checks and edits `model.tflite`. LiteRT runs it: see `engine.backends.litert`."""

from pathlib import Path

FILE_NAME = "model.tflite"


def is_chosen(directory: Path, is_preferred: bool) -> bool:
    """Whether a version is served from its TFLite file."""
    rivals = () if is_preferred else ("saved_model.pb", "saved_model.pbtxt")
    return (directory / FILE_NAME).exists() and not any((directory / n).exists() for n in rivals)
