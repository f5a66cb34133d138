"""Whatever a native kernel answers, on its op's cases with damaged inputs, NumPy answers too."""

import functools
from collections import defaultdict

import numpy as np
import pytest

from engine import EngineError, dtypes, limits
from engine.backends.host.library import native_ops
from engine.backends.host.program import Instruction, assemble
from engine.backends.host.rules import kernel_for, lowered_ops
from engine.compile import planner
from engine.frontends.savedmodel import core_ops
from engine.ir.graph import make_input
from engine.ir.op import Effect
from engine.ir.weights import WeightStore
from native import host_ops
from tests.engine.ops.all_cases import CASES
from tests.engine.ops.recorded_calls import resized
from tests.support import oracle
from tests.support.fuzzing import damaged_bytes

CASES_PER_OP, ROUNDS = 6, 150
PARTIAL = ("DecodeImage", "DecodeJpeg", "MatrixDiagPartV3")  # of their cases, most are NumPy's
INTEGERS = [0, 1, -1, 2, -2, 3, 5, 9, 100, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, np.nan, np.inf, -np.inf, 1e9, -3e9]
TEXTS = [
    b"",
    b" ",
    b"a b  c",
    b"1",
    b"-1.5e3",
    b"\xff",
    "\xc9\u03a3 \u0130".encode(),
    b"a\0B",
    b"\x80a",
]


class Refused(Exception):
    pass


def refuse(*_):
    raise Refused


@functools.cache
def cases_by_op():
    chosen = defaultdict(list)
    for case in (param.values[0] for param in CASES):
        for op in filter(None, map(core_ops.kernel_for, case.ops)) if not case.fails else ():
            if op.name in lowered_ops():
                chosen[op.name].append(case)
    return {op: all_[:: -(-len(all_) // CASES_PER_OP)] for op, all_ in sorted(chosen.items())}


def calls_in(case, op):
    """Each node of that op, with its NumPy kernel, its context and the inputs that it first got."""
    calls, bind = {}, planner.bind

    def recording(node, context):
        run = bind(node, context)

        def record(*inputs):
            calls.setdefault(node, (run, context, inputs))
            return run(*inputs)

        return record if node.op == op else run

    traced = oracle.trace(case)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planner, "bind", recording)
        signature = oracle.engine_signature(traced, "reference", lambda _: None, case.directory)
        calls.clear()
        signature({f"in{i:03}": array for i, array in enumerate(traced.feeds.values())})
    return calls


def with_other_values(x, rng):
    x = x.copy()
    for place in rng.integers(x.size, size=rng.integers(1, 3)):
        if x.dtype == object:
            fresh = TEXTS[rng.integers(len(TEXTS))]
            x.flat[place] = fresh if rng.random() < 0.5 else damaged_bytes(x.flat[place], rng)
        else:
            pool = np.array(INTEGERS if x.dtype.kind in "iub" else FLOATS)
            x.flat[place] = rng.choice(pool[: rng.choice([8, 99])], 1).astype(x.dtype)[0]
    return x


def damaged_inputs(inputs, free, rng):
    inputs = list(inputs)
    for position in rng.choice(free, rng.integers(1, 3)):
        x, way = inputs[position], rng.integers(8)
        if way < 4 and x.size:
            inputs[position] = with_other_values(x, rng)
        elif way < 5:
            inputs[position] = [x[None], x[..., None], x.ravel(), x.T][rng.integers(4)]
        elif x.ndim and x.size:
            old, new = x.shape[rng.integers(x.ndim)], rng.choice([0, 1, 2, 3, 7, 40])
            for each in [position] if way == 5 else free:  # sizes that must agree change together
                if (y := inputs[each]).size and old in y.shape:
                    inputs[each] = resized(y, {y.shape.index(old): new})
    return inputs


def compare(node, program, run, inputs):
    """Returns whether the native kernel answered."""
    try:
        results, _ = host_ops.run(program, limits.max_tensor_bytes, inputs)
    except Refused:
        return False
    if results is None:
        return False
    shown = f"{node.op} {dict(node.attrs)} of {inputs}"
    try:
        wanted = run(*inputs)
    except EngineError as error:
        # NumPy's kernels need working copies that ours do not.
        assert "max_tensor_bytes" in str(error), shown
        return True
    for got, want in zip(results, wanted, strict=True):
        oracle.assert_same(got, want, tolerance_for(inputs, want), shown)
    return True


def tolerance_for(inputs, want):
    """A sum loses the small terms beside a large one, in whichever order it is taken."""
    if want.dtype.kind not in "fc":
        return None
    sizes = [np.abs(x[np.isfinite(x)]).max(initial=1) for x in inputs if kind_of(x) in "fc"]
    return 1e-5 * float(max(sizes, default=1))


def kind_of(x):
    return x.dtype.kind if isinstance(x, np.ndarray) else "O"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("op", cases_by_op())
def test_damaged_inputs(op, monkeypatch):
    rng, tried, answered = oracle.rng_for(op), 0, 0
    recorded = [call for case in cases_by_op()[op] for call in calls_in(case, op).items()]
    monkeypatch.setattr(limits, "max_tensor_bytes", 1 << 20)
    for node, (run, context, inputs) in recorded:
        is_plain = not any(map(dtypes.is_opaque, node.dtypes)) and not node.subgraphs()
        if not is_plain or node.effect & (Effect.RANDOM | Effect.SCRATCH) or "List" in op:
            continue
        if not (kernel := kernel_for(node, context)):
            continue
        given = [make_input("", tensor.dtype) for tensor in node.inputs]
        instruction = Instruction(kernel, refuse, given, node.outputs)
        program = assemble(given, [instruction], node.outputs, WeightStore())
        is_fixed = op not in native_ops()  # its rule has read the constants
        free = [i for i, t in enumerate(node.inputs) if not (t.is_constant and is_fixed)]
        with np.errstate(all="ignore"):
            tried, answered = tried + 1, answered + compare(node, program, run, inputs)
            for _ in range(ROUNDS if free else 0):
                answered += compare(node, program, run, damaged_inputs(inputs, free, rng))
    assert answered >= tried or op in PARTIAL
