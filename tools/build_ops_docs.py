"""Write the registered ops into docs/ops.md. `--check` compares."""

import pkgutil
import re
import sys
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import engine.ops
from engine.ops.registry import KERNELS

PAGE = Path(__file__).resolve().parents[1] / "docs/ops.md"
_GENERATED = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end -->)", re.DOTALL)


def reference() -> str:
    for module in pkgutil.iter_modules(engine.ops.__path__):
        import_module(f"engine.ops.{module.name}")
    families = defaultdict(list)
    for name in sorted(name for name in KERNELS if not name.startswith("_")):
        function = KERNELS[name].function
        families[getattr(function, "func", function).__module__].append(name)
    lines = ["", f"{sum(map(len, families.values()))} ops have a kernel.", ""]
    lines += ["| File | Ops |", "|---|---|"]
    for module, names in sorted(families.items()):
        link = f"[{module.rpartition('.')[2]}](../{module.replace('.', '/')}.py)"
        lines.append(f"| {link} | {', '.join(names)} |")
    return "\n".join([*lines, "", ""])


def main() -> None:
    wanted = _GENERATED.sub(lambda _: reference(), PAGE.read_text())
    if "--check" not in sys.argv:
        PAGE.write_text(wanted)
    elif PAGE.read_text() != wanted:
        sys.exit(f"{PAGE} is out of date: run python -m tools.build_ops_docs")


if __name__ == "__main__":
    main()
