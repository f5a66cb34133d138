"""Runs TensorFlow SavedModels without TensorFlow.

model = engine.load("models/digits/2")
outputs = model.predict({"pixels": images})
"""

from engine.errors import EngineError, InvalidInput, LoadError, UnsupportedOps
from engine.model import Model, Options, Signature, TensorSpec, load

__all__ = [
    "EngineError",
    "InvalidInput",
    "LoadError",
    "Model",
    "Options",
    "Signature",
    "TensorSpec",
    "UnsupportedOps",
    "load",
]
