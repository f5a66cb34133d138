"""Write the registered ops into docs/ops.md and engine/ops/index.json. `--check` compares."""

import inspect
import json
import pkgutil
import re
import sys
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import engine.ops
from engine.ops.registry import KERNELS

ROOT = Path(__file__).resolve().parents[1]
PAGE, INDEX = ROOT / "docs/ops.md", ROOT / "engine/ops/index.json"
_GENERATED = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end -->)", re.DOTALL)


class _Recording(dict):
    """Notes which module's import registers each op: its function may come from another."""

    def __init__(self) -> None:
        self.families: dict[str, list[str]] = defaultdict(list)

    def __setitem__(self, name: str, kernel: object) -> None:
        frame = next(f.frame for f in inspect.stack(0) if f.function == "<module>")
        self.families[frame.f_globals["__name__"].rpartition(".")[2]].append(name)
        super().__setitem__(name, kernel)


def families() -> dict[str, list[str]]:
    KERNELS.loaded = recording = _Recording()
    for module in pkgutil.iter_modules(engine.ops.__path__):
        name = f"engine.ops.{module.name}"
        if name != "engine.ops.registry":
            sys.modules.pop(name, None)
    for module in pkgutil.iter_modules(engine.ops.__path__):
        import_module(f"engine.ops.{module.name}")
    return {name: sorted(ops) for name, ops in sorted(recording.families.items())}


def reference(found: dict[str, list[str]]) -> str:
    public = {name: [op for op in ops if op[0] != "_"] for name, ops in found.items()}
    lines = ["", f"{sum(map(len, public.values()))} ops have a kernel.", ""]
    lines += ["| File | Ops |", "|---|---|"]
    for name, ops in public.items():
        if ops:
            lines.append(f"| [{name}](../engine/ops/{name}.py) | {', '.join(ops)} |")
    return "\n".join([*lines, "", ""])


def main() -> None:
    found = families()
    index = json.dumps({name: " ".join(ops) for name, ops in found.items()}, indent=0)
    page = _GENERATED.sub(lambda _: reference(found), PAGE.read_text())
    for file, wanted in ((PAGE, page), (INDEX, f"{index}\n")):
        if "--check" not in sys.argv:
            file.write_text(wanted)
        elif file.read_text() != wanted:
            sys.exit(f"{file} is out of date: run python -m tools.build_ops_docs")


if __name__ == "__main__":
    main()
