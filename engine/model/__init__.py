"""A loaded SavedModel, and how one comes to be."""

from engine.model.loading import Model, load, load_bundle
from engine.model.options import Options
from engine.model.signature import Signature, TensorSpec

__all__ = ["Model", "Options", "Signature", "TensorSpec", "load", "load_bundle"]
