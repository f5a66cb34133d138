"""What an operator asks of one model."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from engine.serving.lifecycle.policy import VersionPolicy


@dataclass(frozen=True)
class ModelConfig:
    name: str
    base_path: str  # holds one folder per version
    policy: VersionPolicy = field(default_factory=VersionPolicy)
    labels: Mapping[str, int] = field(default_factory=dict)
