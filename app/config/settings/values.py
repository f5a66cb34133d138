"""How a setting is declared, and how its value is read from text."""

import math
import re
from dataclasses import Field, field
from typing import Any, TypeVar

T = TypeVar("T")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


class SettingsError(Exception):
    """The message says where the value came from, and what is wrong with it."""


def setting(
    default: T,
    help: str,
    *,
    per_model: bool = False,
    least: float = 0,
    most: float = math.inf,
    clamps: bool = False,
    pattern: str = "",
) -> T:
    """`least` and `most` bound a number, and text must match the regular expression `pattern`.

    With `clamps`, a number past a bound counts as that bound, because TensorFlow Serving takes it.
    """
    rules = {"least": least, "most": most, "clamps": clamps, "pattern": pattern}
    return field(default=default, metadata={"help": help, "per_model": per_model, **rules})


def parse_value(declared: Field[Any], given: object, source: str) -> Any:
    """`given` is text, or any value from the settings file."""
    kind: Any = type(declared.default)
    rules, text = declared.metadata, str(given)
    if kind is bool:
        expected = "true or false"
        if text.lower() in _BOOLEANS:
            return _BOOLEANS[text.lower()]
    elif kind is str:
        expected = rules["pattern"] or "text"
        if isinstance(given, str) and re.fullmatch(rules["pattern"] or ".*", text, re.DOTALL):
            return text
    else:
        bounds = [f"at {side} {rules[side]}" for side in ("least", "most")]
        expected = ", ".join(
            ["an integer" if kind is int else "a number", *(b for b in bounds if "inf" not in b)]
        )
        try:
            number = kind(text)
            if rules["clamps"]:
                number = kind(min(max(number, rules["least"]), rules["most"]))
            if math.isfinite(number) and rules["least"] <= number <= rules["most"]:
                return number
        except (ValueError, OverflowError):
            pass
    raise SettingsError(f"{source}: {declared.name} must be {expected}, not {given!r}.")
