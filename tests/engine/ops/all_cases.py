"""Every case in `cases/`."""

import importlib
import pkgutil

import pytest

from tests.engine.ops import cases

CASES = [
    pytest.param(case, id=f"{module.name}: {case.id}")
    for module in pkgutil.iter_modules(cases.__path__)
    for case in importlib.import_module(f"{cases.__name__}.{module.name}").CASES
]
