"""Every case in `cases/`, against TensorFlow. `-k FAMILY` picks one file."""

import importlib
import pkgutil

import pytest

from engine.ops.registry import KERNELS
from tests import oracle
from tests.ops import cases

CASES = [
    pytest.param(case, id=f"{module.name}: {case.id}")
    for module in pkgutil.iter_modules(cases.__path__)
    for case in importlib.import_module(f"{cases.__name__}.{module.name}").CASES
]


@pytest.mark.parametrize("case", CASES)
def test_op(case):
    oracle.check(case)


def test_every_op_has_a_case():
    tested = {op for param in CASES for op in param.values[0].ops}
    assert {op for op in KERNELS if not op.startswith("_")} - tested == set()
