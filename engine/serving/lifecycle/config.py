"""What an operator asks of one model."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, field

from engine.errors import InvalidInput
from engine.serving.lifecycle.policy import VersionPolicy
from engine.serving.routing.routes import Wishes


@dataclass(frozen=True)
class ModelConfig:
    name: str
    base_path: str  # holds one folder per version
    policy: VersionPolicy = field(default_factory=VersionPolicy)
    labels: Mapping[str, int] = field(default_factory=dict)
    traffic: Mapping[int | str, float] = field(default_factory=dict)  # by version or label
    shadow: int | str | None = None
    is_guarded: bool = False
    on_demand: bool = False
    is_pinned: bool = False

    @property
    def loads_at_once(self) -> bool:
        """A shadow that was loaded for its copies could push out a model that answers."""
        return self.is_pinned or self.shadow is not None

    @property
    def shadow_version(self) -> int | None:
        """None too while a label gives that version traffic."""
        version = None if self.shadow is None else self._version(self.shadow)
        return None if version in self.weights else version

    @property
    def weights(self) -> dict[int, float]:
        """Those above zero, by version."""
        sums = defaultdict[int, float](float)
        for choice, weight in self.traffic.items():
            sums[self._version(choice)] += weight
        return {version: weight for version, weight in sums.items() if weight}

    def named(self) -> set[int]:
        """The versions of the split and the shadow. Raises if a label is unknown."""
        return {self._version(each) for each in (*self.traffic, self.shadow) if each is not None}

    def wanted(self, stored: Collection[int], stalled: Set[int] | None = None) -> set[int]:
        """`stalled` is given while nothing serves. The policy never counts the shadow."""
        others = {*stored} - {self.shadow_version}
        chosen = (
            self.policy.wanted(others)
            if stalled is None
            else self.policy.wanted_at_first(others, stalled)
        )
        return chosen | (self.named() & {*stored})

    def wishes(self, available: Collection[int]) -> Wishes:
        shadow = self.shadow_version
        preferred = self.policy.wanted(version for version in available if version != shadow)
        return Wishes(self.labels, self.weights, shadow, preferred)

    def _version(self, choice: int | str) -> int:
        if isinstance(choice, int):
            return choice
        if choice not in self.labels:
            raise InvalidInput(
                f"The traffic or shadow of model {self.name!r} names the label {choice!r}, but it "
                f"has only {sorted(self.labels)}. Labels come from the model config."
            )
        return self.labels[choice]
