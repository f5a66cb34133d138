"""Hands a pattern, and the functions of RE2 that run it, to a native kernel."""

from typing import Any

from engine.backends.host.library import Address

_VIEW = "St17basic_string_viewIcSt11char_traitsIcEE"
_RE2 = {
    "make_options": "_ZN3re23RE27OptionsC1ENS0_13CannedOptionsE",
    "make": f"_ZN3re23RE2C1E{_VIEW}RKNS0_7OptionsE",
    "destroy": "_ZN3re23RE2D1Ev",
    "match": f"_ZNK3re23RE25MatchE{_VIEW}mmNS0_6AnchorEPS4_i",
}


def regex_attributes(regex: Any) -> dict[str, Any]:
    functions = {name: Address("re2._re2", symbol) for name, symbol in _RE2.items()}
    return {**functions, "pattern": regex.pattern, "size": regex.programsize}
