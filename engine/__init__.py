"""Runs TensorFlow SavedModels without TensorFlow.

model = engine.load("models/digits/2")
outputs = model.predict({"pixels": images})
"""

from engine.compile.loading import load
from engine.errors import EngineError, InvalidInput, LoadError, UnsupportedOps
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
