"""What an operator asks of the repository."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from engine.serving.lifecycle.policy import VersionPolicy


@dataclass(frozen=True)
class ModelConfig:
    name: str
    base_path: str  # holds one folder per version
    policy: VersionPolicy = field(default_factory=VersionPolicy)
    labels: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Polling:
    seconds: float = 1.0  # 0 or less: only when the model's config changes
    remote_seconds: float = 30.0  # replaces a positive `seconds` for object storage
    cache_directory: str = ""  # for downloads; empty: a temporary one
    # For faults of the machine, such as a failed read. A corrupt bundle waits for new files.
    retries: int = 5
    retry_seconds: float = 60.0
