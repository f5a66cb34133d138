"""One version of a model: its state, and what answers requests once it is loaded."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from engine.runtime.model import Model
from engine.serving.batching import Lane


class State(Enum):
    LOADING = auto()
    AVAILABLE = auto()
    UNLOADING = auto()
    END = auto()


@dataclass(frozen=True)
class VersionStatus:
    state: State
    error_code: str = "OK"
    error_message: str = ""
    public_message: str = ""  # the same, without paths of the host

    def message(self, is_admin: bool) -> str:
        return self.error_message if is_admin else self.public_message


@dataclass(frozen=True, eq=False)
class Servable:
    """A request that holds one can finish, even if the version is unloaded meanwhile."""

    name: str
    version: int
    model: Model
    lanes: Mapping[str, Lane]  # by signature name

    def is_busy(self) -> bool:
        return any(lane.in_flight for lane in self.lanes.values())
