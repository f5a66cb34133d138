"""Keeps the wanted versions of each model loaded, and swaps them without a failed request."""

from engine.repository.config import ModelConfig, Polling
from engine.repository.policy import VersionPolicy
from engine.repository.repository import Repository
from engine.repository.versions import Servable, State, VersionStatus

__all__ = [
    "ModelConfig",
    "Polling",
    "Repository",
    "Servable",
    "State",
    "VersionPolicy",
    "VersionStatus",
]
