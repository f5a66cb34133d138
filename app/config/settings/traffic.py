"""`traffic` and `shadow`, which only a model's table has."""

import math
import re
from collections.abc import Callable
from typing import Any

from app.config.settings.values import SettingsError

_MAX_VERSION = (1 << 63) - 1
_MAX_WEIGHT = 1e12


def _choice(given: object, source: str) -> int | str:
    """A version or a label. TOML's keys are text, so digits are a version."""
    if type(given) in (int, str) and re.fullmatch("[-+]?[0-9]+", text := str(given)):
        if len(text) < 40 and 0 <= int(text) <= _MAX_VERSION:
            return int(text)
    elif isinstance(given, str) and given:
        return given
    raise SettingsError(f"{source}: {given!r} is neither a version nor a label.")


def _traffic(given: object, source: str) -> dict[int | str, float]:
    if not isinstance(given, dict):
        raise SettingsError(f"{source}: traffic must be a table, such as {{ 7 = 95, 8 = 5 }}.")
    weights: dict[int | str, float] = {}
    for key, weight in given.items():
        if type(weight) not in (int, float) or not 0 <= weight <= _MAX_WEIGHT:
            raise SettingsError(
                f"{source}: the traffic of {key!r} must be a number from 0 to {_MAX_WEIGHT:g}, "
                f"not {weight!r}."
            )
        if (choice := _choice(key, source)) in weights:
            raise SettingsError(f"{source}: traffic names version {choice} twice.")
        weights[choice] = float(weight)
    if not math.fsum(weights.values()):
        raise SettingsError(f"{source}: traffic needs a weight above 0.")
    return weights


PARSERS: dict[str, Callable[[object, str], Any]] = {"traffic": _traffic, "shadow": _choice}
