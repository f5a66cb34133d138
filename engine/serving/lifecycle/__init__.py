"""Keeps the wanted versions of each model loaded, and swaps them without a failed request."""

from engine.serving.lifecycle.config import ModelConfig, Polling
from engine.serving.lifecycle.policy import VersionPolicy
from engine.serving.lifecycle.repository import Repository
from engine.serving.lifecycle.versions import Servable, State, VersionStatus

__all__ = [
    "ModelConfig",
    "Polling",
    "Repository",
    "Servable",
    "State",
    "VersionPolicy",
    "VersionStatus",
]
