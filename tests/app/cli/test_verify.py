import functools
import json
import re

import numpy as np
import pytest
import tensorflow as tf

from engine import InvalidInput, load
from engine.compile.comparison import compare
from engine.compile.sample_inputs import find_recipe
from engine.ops.registry import get_op
from engine.runtime.tolerance import Tolerance
from tests.support import command_models as models
from tests.support.oracle import floats, replace_kernel, strings
from tests.support.serving import DIGITS
from tests.support.traffic import PIXELS, probabilities


@pytest.fixture
def verify(in_process):
    return functools.partial(in_process, "verify")


def table_of(done):
    """The cells of each signature's line."""
    rows = (re.split(r" {2,}", line.strip()) for line in done.stdout.split("\n\n")[1].split("\n"))
    return {name: cells for name, *cells in list(rows)[1:]}


def test_warm_up_records_and_made_up_inputs_pass(savedserve, base_path):
    done = savedserve("verify", base_path("varied"), "--seconds=0")
    assert done.returncode == 0, done.stdout + done.stderr
    rows = table_of(done)
    assert rows.pop("recorded")[0] == "2 warm-up"
    assert len(rows) == 7
    for requests, difference, theirs, ours, speed, result in rows.values():
        assert (requests, result) == ("5 made-up", "same")
        assert float(difference) < 1e-3
        assert min(float(theirs), float(ours), float(speed.removesuffix("x"))) > 0
    assert "PASSED: 37 answers" in done.stdout


@pytest.mark.parametrize("signature", ["serving_default", "float_ids"])
def test_made_up_ids_are_varied_and_in_range(base_path, signature):
    recipe = find_recipe(load(base_path("varied") / "1").signature(signature))
    ids = set(recipe.inputs(rows=200)["ids"].flat)
    assert len(ids) > models.VOCABULARY / 2
    assert ids <= set(range(models.VOCABULARY))


def test_a_request_file(verify, base_path, tmp_path):
    bodies = [
        {"instances": [[1, 2], [3, 4]]},
        {"inputs": {"ids": [[models.VOCABULARY]]}},
        {"signature_name": "examples", "examples": [{"x": [1.0, 2.0, 3.0], "w": "red"}]},
    ]
    text = "\ufeff" + "\n".join(json.dumps(body, indent=1) for body in bodies)
    (file := tmp_path / "mine.json").write_text(text, newline="\r\n")
    done = verify(base_path("varied"), f"--requests={file}", "--seconds=0")
    assert done.returncode == 0, done.stdout + done.stderr
    compared = {name: row[0] for name, row in table_of(done).items() if row[-1] == "same"}
    assert compared == {"serving_default": "1 mine.json", "examples": "1 mine.json"}
    assert "request 2 is refused by both" in done.stdout
    assert "This says nothing of centred, counter" in done.stdout


def test_a_difference_fails(verify, base_path):
    done = verify(base_path("chaotic"), "--seconds=0")
    assert done.returncode == 1
    assert table_of(done)["serving_default"][-1] == "DIFFERENT"
    assert re.search(r"output 'output_0' differs in \d+ of 64 values: at \[0, \d+\]", done.stdout)
    assert "FAILED" in done.stdout


@pytest.fixture(scope="module")
def quantised(tmp_path_factory):
    """So many values, and steps so fine, that some must tip if any sum rounds otherwise."""
    module, folder = tf.Module(), tmp_path_factory.mktemp("quantised")
    module.kernels = [tf.Variable(floats(300, 300, seed=seed) / 15) for seed in range(3)]

    @tf.function
    def layer(x, kernel):
        kernel = tf.quantization.quantize_and_dequantize_v2(
            kernel * tf.math.rsqrt(2 + kernel), -1, 1, num_bits=14, range_given=True
        )
        return tf.quantization.fake_quant_with_min_max_vars(tf.tanh(x @ kernel) * 3, -3, 3, 14)

    @tf.function(input_signature=[tf.TensorSpec([None, 40, 300])])
    def answer(x):
        return functools.reduce(layer, module.kernels, x)

    tf.saved_model.save(module, str(folder), answer)
    return folder


def test_a_step_that_rounding_tips_is_no_difference(verify, quantised):
    done = verify(quantised, "--seconds=0")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "rounding tipped a quantiser" in done.stdout


@pytest.mark.parametrize(
    ("op", "fault"),
    [
        pytest.param("Tanh", lambda y: y * np.float32(1.0003), id="a layer that is slightly off"),
        pytest.param(
            "FakeQuantWithMinMaxVars", lambda y: y + (y > 2) * np.float32(6 / 2**14), id="a step"
        ),
    ],
)
def test_a_fault_of_a_step_or_two_is_one(verify, quantised, monkeypatch, op, fault):
    kernel = get_op(op).kernel
    replace_kernel(monkeypatch, op, functools.wraps(kernel)(lambda *x, **k: fault(kernel(*x, **k))))
    done = verify(quantised, "--seconds=0", "--device=reference")
    assert table_of(done)["serving_default"][-1] == "DIFFERENT"


def test_nothing_to_compare_fails(verify, base_path):
    done = verify(base_path("unverifiable"))
    assert done.returncode == 1
    assert {row[-1] for row in table_of(done).values()} == {"NOT COMPARED"}
    for expected in ("rejects made-up inputs", "from run to run", "only NaN", "nothing could be"):
        assert expected in done.stdout


def test_without_the_extra(savedserve, without_tensorflow):
    done = savedserve("verify", DIGITS, environment=without_tensorflow)
    assert done.returncode == 1
    assert "Install savedserve[tensorflow]" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n", "holds no requests"),
        (b'{"instances": [', "neither JSON nor a TFRecord"),
        (b'{"instances": [[1]]} {"inputs": {"pixel": 1}}', "Request 2 of"),
        (b"\x05\0\0\0\0\0\0\0 cut short", "corrupt"),
    ],
)
def test_a_bad_request_file(verify, tmp_path, content, message):
    (tmp_path / "requests").write_bytes(content)
    done = verify(DIGITS, "--requests", tmp_path / "requests")
    assert done.returncode == 1
    assert message in done.stderr


def test_two_versions_need_no_tensorflow(savedserve, without_tensorflow, tmp_path):
    body = json.dumps({"instances": PIXELS.tolist()})
    (file := tmp_path / "requests.json").write_text(f"{body}\n{body}\n")
    arguments = DIGITS / "1", "--requests", file, DIGITS / "2", "--seconds=0"
    done = savedserve("verify", *arguments, environment=without_tensorflow)
    assert done.returncode == 1, done.stdout + done.stderr
    requests, largest, *_, result = table_of(done)["serving_default"]
    assert (requests, result) == ("2 requests.json", "DIFFERENT")
    assert largest == f"{np.abs(probabilities(1) - probabilities(2)).max():.1e}"


def test_two_versions_on_a_request_log(verify, tmp_path):
    record = models.warmup_record("", pixels=PIXELS)
    models.write_records(tmp_path / "log" / "a.tfrecord", record, record)
    models.write_records(tmp_path / "log" / "b.tfrecord", models.warmup_record("", no=PIXELS))
    done = verify(DIGITS / "2", DIGITS, f"--requests={tmp_path / 'log'}", "--seconds=0")
    assert done.returncode == 0, done.stdout + done.stderr
    assert table_of(done)["serving_default"][:2] == ["2 log", "0"]
    assert "log request 3 is refused by both" in done.stdout


def test_a_version_matches_itself_whatever_state_it_keeps(verify, base_path):
    done = verify(base_path("varied"), base_path("varied"), "--seconds=0")
    assert done.returncode == 0, done.stdout + done.stderr
    assert table_of(done)["recorded"][0] == "2 warm-up"
    assert "PASSED: 37 answers" in done.stdout


def test_a_lost_signature_and_a_new_refusal_are_differences(verify, base_path):
    done = verify(base_path("varied"), DIGITS, "--seconds=0")
    assert done.returncode == 1
    assert {row[-1] for row in table_of(done).values()} == {"DIFFERENT"}
    assert "It has gone" in done.stdout
    assert "A answers, but B refuses" in done.stdout


def test_two_versions_that_answer_nothing_alike_do_not_pass(verify, base_path):
    done = verify(base_path("unverifiable"), base_path("unverifiable"))
    assert done.returncode == 1
    assert {row[-1] for row in table_of(done).values()} == {"NOT COMPARED"}


F, NAN, INF = np.float32, np.nan, np.inf


@pytest.mark.parametrize(
    ("ours", "theirs", "fault"),
    [
        pytest.param(F([1000.05, NAN, INF]), F([1000, NAN, INF]), "", id="within tolerance"),
        pytest.param(F([0, 1.001]), F([0, 1]), "at [1] savedserve gives 1.001", id="past it"),
        pytest.param(F([NAN]), F([1]), "savedserve gives nan", id="NaN on one side"),
        pytest.param(F([INF]), F([-INF]), "savedserve gives inf", id="infinities"),
        pytest.param(np.int64([2**60 + 1]), np.int64([2**60]), "differs", id="integers are exact"),
        pytest.param(strings("a\0"), strings("a"), "differs", id="strings are exact"),
        pytest.param(F([[1]]), F([1]), "is float32 [1, 1]", id="shape"),
        pytest.param(np.float64([1]), F([1]), "is float64", id="dtype"),
        pytest.param(InvalidInput("no"), F([1]), "savedserve refuses: no", id="only we refuse"),
        pytest.param(F([1]), InvalidInput("no"), "TensorFlow refuses: no", id="only it refuses"),
    ],
)
def test_what_counts_as_different(ours, theirs, fault):
    answers = [side if isinstance(side, Exception) else {"y": side} for side in (ours, theirs)]
    found = compare(*answers, Tolerance(1e-4, 1e-5)).fault
    assert fault in found if fault else not found


def test_an_output_that_one_side_lacks_is_a_difference():
    new, old = {"y": F([1]), "added": F([2])}, {"y": F([1]), "lost": F([3])}
    difference = compare(new, old, names=("B", "A"))
    assert difference.fault == "output 'lost' comes only from A; output 'added' comes only from B"
    assert difference.values == 1


@pytest.mark.parametrize(
    ("ours", "theirs", "differs"),
    [
        pytest.param([0.9, 6e-8], [0.9, 4e-8], True, id="a small probability"),
        pytest.param([1e-9, -2e-9], [2e-9, -2e-9], True, id="an output that is all small"),
        pytest.param([3, -2, 1e-6], [3, -2, 2e-6], False, id="a sum that cancels"),
        pytest.param([3, 0, 1e-6], [3, 0, 2e-6], False, id="the same after a ReLU"),
    ],
)
def test_the_default_tolerance_hides_no_error_in_small_values(ours, theirs, differs):
    answers = ({"y": np.float32(values)} for values in (ours, theirs))
    assert bool(compare(*answers, Tolerance(1e-4, None)).fault) == differs
