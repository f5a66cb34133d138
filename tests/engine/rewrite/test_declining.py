"""Given operands that the op will reject, a rule declines. The autouse fixture fails on others."""

import contextlib
from unittest.mock import Mock

import pytest

from engine import EngineError
from tests.engine.ops.recorded_calls import cases_by_op
from tests.support import oracle


def wrong_shapes(count):
    """Ways to declare the inputs, with one of them or all of another rank."""
    changes = [lambda s: (), lambda s: (None, *s), lambda s: (None, *s[2:]), lambda s: (None, 0)]
    for change in changes:
        for chosen in [None, *range(count)][: 1 if count == 1 else 5]:
            positions = iter(range(count))

            def declare(shape, change=change, chosen=chosen, positions=positions):
                is_changed = chosen in (None, next(positions))
                return change(shape) if is_changed else (None, *shape[1:])[: len(shape)]

            yield declare


@pytest.mark.parametrize("op", cases_by_op())
def test_inputs_of_other_ranks(op, monkeypatch):
    monkeypatch.setattr("engine.backends.cpu.backend.create_session", Mock())
    for case in cases_by_op()[op][:2]:
        traced = oracle.trace(case)
        for declare in wrong_shapes(len(traced.feeds)):
            with contextlib.suppress(EngineError):
                oracle.engine_signature(traced, "cpu", declare, case.directory)
