"""Keeps the wanted versions of each model loaded, and swaps them without a failed request."""

from engine.serving.lifecycle.config import ModelConfig
from engine.serving.lifecycle.manager import Manager
from engine.serving.lifecycle.policy import VersionPolicy
from engine.serving.lifecycle.status import State, VersionEvent, VersionStatus

__all__ = ["Manager", "ModelConfig", "State", "VersionEvent", "VersionPolicy", "VersionStatus"]
