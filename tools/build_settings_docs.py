"""Write the settings into docs/configuration.md and config/savedserve.toml. `--check` compares."""

import json
import re
import sys
from dataclasses import Field
from inspect import getsource
from pathlib import Path
from textwrap import fill
from typing import Any

from app.config.settings.declared import DECLARED, IGNORED_FLAGS, Settings

ROOT = Path(__file__).resolve().parents[1]
_GENERATED = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end -->)", re.DOTALL)
_TOML_HEAD = """\
# savedserve serve --settings_file=config/savedserve.toml
#
# Every setting, at its default: remove the # from a line to change it. Flags and SAVEDSERVE_*
# variables overrule this file. Those marked "per model" may also go in a table, as at the end.
"""
_TOML_TAIL = """
# ---- One model ----

#[models.digits]
#device = "cpu"
#batching = false
#traffic = { 1 = 95, 2 = 5 }
#shadow = 3
"""


def sections() -> dict[str, list[Field[Any]]]:
    """The settings under each comment of the class that declares them."""
    titles_and_bodies = re.split(r"(?m)^    # (.+)$", getsource(Settings))[1:]
    return {
        title: [DECLARED[n] for n in re.findall(r"(?m)^    (\w+):", body) if n in DECLARED]
        for title, body in zip(titles_and_bodies[::2], titles_and_bodies[1::2], strict=True)
    }


def _help(setting: Field[Any]) -> str:
    return setting.metadata["help"] + " Per model." * setting.metadata["per_model"]


def _default(setting: Field[Any]) -> str:
    value = setting.default
    if setting.name.endswith("_bytes") and isinstance(value, int):
        unit, shift = ("MiB", 20) if value >> 20 else ("KiB", 10)
        return f"`{value}` ({value >> shift} {unit})"
    return "" if value == "" else f"`{json.dumps(value).strip(chr(34))}`"


def reference() -> str:
    lines = []
    for title, settings in sections().items():
        lines += ["", f"### {title}", "", "| Setting | Default | Meaning |", "|---|---|---|"]
        lines += [f"| `{s.name}` | {_default(s)} | {_help(s)} |" for s in settings]
    ignored = ", ".join(f"`{name}`" for name in IGNORED_FLAGS)
    note = f"These flags tune TensorFlow. They are accepted, with one notice: {ignored}."
    return "\n".join([*lines, "", "### Without effect", "", fill(note, 100), "", ""])


def example_file() -> str:
    lines = []
    for title, settings in sections().items():
        lines += ["", f"# ---- {title} ----"]
        for setting in settings:
            comment = fill(_help(setting), 100, initial_indent="# ", subsequent_indent="# ")
            lines += ["", comment, f"#{setting.name} = {json.dumps(setting.default)}"]
    return _TOML_HEAD + "\n".join([*lines, _TOML_TAIL])


def main() -> None:
    page = ROOT / "docs/configuration.md"
    wanted = {
        page: _GENERATED.sub(lambda _: reference(), page.read_text()),
        ROOT / "config/savedserve.toml": example_file(),
    }
    for path, text in wanted.items():
        if "--check" not in sys.argv:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path} is out of date: run python -m tools.build_settings_docs")


if __name__ == "__main__":
    main()
