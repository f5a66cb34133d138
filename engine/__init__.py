"""Runs TensorFlow SavedModels without TensorFlow.

model = engine.load("models/digits")
outputs = model.predict({"pixels": images})
"""

from engine.errors import EngineError, InvalidInput, LoadError, UnsupportedOps
from engine.library import load
from engine.runtime.model import Model
from engine.runtime.options import Options
from engine.runtime.signature import Signature, TensorSpec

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
