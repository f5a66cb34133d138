"""Reads batches of tf.Example and tf.SequenceExample records as columns."""

from pathlib import Path

from engine.protos import add_descriptors

add_descriptors(Path(__file__).parent)
