"""Shape inference. A rule states what holds whenever the op succeeds; ops may lack a rule."""

import importlib
import pkgutil

from engine.graph.shapes.registry import infer

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["infer"]
