"""Lower precisions, as the library loads them. TensorFlow gives the exact answers."""

import numpy as np
import pytest
import tensorflow as tf

import engine
from engine.backends.cpu import narrow
from engine.compile.artifact_cache import key_of
from engine.compile.breakdown import every_step
from engine.compile.precision import trials
from engine.compile.precision.measure import measure
from engine.rewrite.precision import calibration
from native.binding import best_library
from tests.support.command_models import warmup_record, write_records
from tests.support.precision_models import (
    WIDTH,
    classifier,
    export,
    hidden,
    matrix,
    rows,
    write_requests,
)

RECORDED, UNSEEN = rows(32), rows(32, seed=9)


@pytest.fixture(autouse=True)
def every_machine_gains(monkeypatch):
    monkeypatch.setattr(narrow, "instructions_for", lambda kind: "some instructions")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return export(tmp_path_factory.mktemp("plain"), classifier)


def load(directory, precision="int8", requests=(RECORDED,), **options):
    options = engine.Options(precision=precision, calibration_requests=requests, **options)
    return engine.load(directory, options).signature()


def error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def narrowings(signature):
    nodes = [node for step in every_step(signature.plan) for node in step.nodes]
    return [node.attrs.get("narrowing") for node in nodes if node.op in ("Dot", "Convolution")]


@pytest.mark.parametrize(
    ("kind", "least", "most"), [("int8", 3e-3, 0.05), ("bfloat16", 5e-4, 0.01)]
)
def test_the_measured_error_is_that_of_unseen_inputs(plain, kind, least, most):
    signature = load(plain, kind)
    found, answer = signature.precision, signature(UNSEEN)
    assert (found.in_use, found.narrowed, found.layers, found.checked) == (kind, 3, 3, 16)
    assert found.kinds == {"embedding": "values", "logits": "scores"}
    for alias, wanted in classifier(tf.constant(UNSEEN)).items():
        assert least < error(answer[alias], wanted) < most
        assert found.errors[alias].error == pytest.approx(error(answer[alias], wanted), rel=0.3)
        np.testing.assert_array_equal(signature(UNSEEN, [alias])[alias], answer[alias])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        pytest.param({"requests": ()}, "no requests", id="nothing is made up"),
        pytest.param({"requests": [rows(1)] * 9}, "one distinct example", id="none to hold out"),
        pytest.param({"requests": [{"y": rows(4)}]}, "unknown ['y']", id="for another model"),
        pytest.param({"requests": (), "calibration_file": "/absent"}, "/absent", id="no file"),
        pytest.param({"precision_tolerance": 1e-5}, "allows 1e-05", id="out of reach"),
        pytest.param({"device": "reference"}, "reference kernels", id="reference"),
        pytest.param({"runtime": "tensorflow"}, "on TensorFlow", id="another runtime"),
    ],
)
def test_float32_is_served_with_a_reason(plain, options, reason, caplog):
    signature = load(plain, **options)
    assert signature.precision.in_use == "float32"
    assert reason in signature.precision.reason and reason in caplog.text
    assert error(signature(UNSEEN)["logits"], classifier(tf.constant(UNSEEN))["logits"]) < 1e-5


def test_a_machine_that_gains_nothing_says_so(plain, monkeypatch):
    monkeypatch.setattr(narrow, "instructions_for", lambda kind: None)
    signature = load(plain, "bfloat16")
    assert "this processor" in signature.precision.reason and not any(narrowings(signature))


def test_only_the_sensitive_layer_stays_in_float32(tmp_path):
    def network(x):
        weights = matrix(4) - matrix(4).mean(0)  # which cancels the offset, but not its rounding
        return {"y": tf.tanh((hidden(x) + 300) @ weights) @ matrix(5)}

    signature = load(export(tmp_path, network))
    assert [bool(each) for each in narrowings(signature)] == [True, False, True]
    assert error(signature(UNSEEN)["y"], network(tf.constant(UNSEEN))["y"]) < 0.05


def test_the_check_is_on_examples_that_were_not_calibrated_on(plain, monkeypatch):
    seen, add = [], calibration.Statistics.add
    monkeypatch.setattr(calibration.Statistics, "add", lambda s, x: (seen.append(x), add(s, x)))
    found = load(plain, requests=[rows(10), rows(10)]).precision
    assert sum(any(np.array_equal(x[0], row) for x in seen) for row in rows(10)) == 5
    assert found.checked == 5


def test_outlier_channels_are_smoothed(tmp_path):
    sizes = np.where(np.arange(WIDTH) % 32, 1, 100).astype(np.float32)

    def network(x):
        return {"y": tf.tanh(x * sizes) * sizes @ (matrix(1) / sizes[:, None] ** 0.7)}

    signature = load(export(tmp_path, network))
    (narrowing,) = narrowings(signature)
    assert narrowing.smoothing[0] > 10 * narrowing.smoothing[1]
    assert error(signature(UNSEEN)["y"], network(tf.constant(UNSEEN))["y"]) < 0.02


def test_the_bias_makes_up_for_rounded_filters(tmp_path):
    filters, bias = np.stack([matrix(1), matrix(2)])[None], rows(1)[0]

    def network(x):
        return {"y": tf.nn.conv2d(x, filters, 1, "VALID") + bias}

    images = (rows(32 * 64) / 4 + 1).reshape(32, 8, 8, WIDTH)
    spec = tf.TensorSpec([None, 8, 8, WIDTH], name="x")
    signature = load(export(tmp_path, network, spec), requests=[images[:16]])
    gaps = signature(images[16:])["y"] - network(images[16:])["y"].numpy()
    assert np.abs(gaps.mean((0, 1, 2))).mean() < gaps.std() / 5


def test_loops_are_narrowed_and_branches_that_no_request_takes_are_not(tmp_path):
    def network(x):
        _, y = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, hidden(y)), (0, x))
        is_usual = tf.reduce_max(x) < 50
        return {"y": tf.cond(is_usual, lambda: y @ matrix(2), lambda: y @ matrix(3))}

    signature = load(export(tmp_path, network), requests=[rows(2, seed) for seed in range(8)])
    assert (signature.precision.narrowed, signature.precision.layers) == (2, 3)
    assert sum(map(bool, narrowings(signature))) == 2
    assert 3e-3 < error(signature(UNSEEN)["y"], network(tf.constant(UNSEEN))["y"]) < 0.05


def test_a_loop_that_no_longer_converges_ends_the_check(tmp_path, monkeypatch):
    def network(x):
        def is_off(y):
            return tf.reduce_max(tf.abs(y @ (2 * np.eye(WIDTH, dtype="f")) - x)) > 1e-6

        return {"y": tf.while_loop(is_off, lambda y: [(y + x / 2) / 2], [x])[0]}

    monkeypatch.setattr(trials, "_SPARE_SECONDS", 0)
    monkeypatch.setattr(trials, "_SLOWDOWN", 2)
    signature = load(export(tmp_path, network), requests=[rows(1), rows(1, 1)])
    assert "does not end" in signature.precision.reason


def test_only_the_sensitive_table_stays_in_float32(tmp_path):
    first, second = rows(3000, 1), rows(3000, 2) + 300

    def network(ids):
        return {"y": tf.gather(first, ids) * (tf.gather(second, ids) - 300)}

    export(tmp_path, network, tf.TensorSpec([None], tf.int32, "ids"))
    signature, ids = load(tmp_path, requests=[range(32)]), np.arange(50, 90)
    assert (signature.precision.narrowed, signature.precision.layers) == (1, 2)
    assert 1e-3 < error(signature(ids)["y"], network(ids)["y"]) < 0.02


@pytest.mark.parametrize("requests", [(), [RECORDED]], ids=["unchecked", "checked"])
def test_a_quantisation_aware_layer_needs_no_requests(tmp_path, requests):
    def network(x):
        quantise = tf.quantization.fake_quant_with_min_max_args
        weights = quantise(matrix(1), -0.5, 0.5, narrow_range=True)
        return {"y": tf.tanh(quantise(x, -4, 4) @ weights) @ matrix(2)}

    signature = load(export(tmp_path, network), requests=requests)
    trained, other = narrowings(signature)
    assert signature.precision.in_use == "int8" and trained.input_grid
    assert bool(other) == bool(signature.precision.errors) == bool(requests)
    gap = error(signature(UNSEEN)["y"], network(tf.constant(UNSEEN))["y"])
    assert gap < (0.02 if requests else 1e-4)


def test_many_classes_get_a_tighter_tolerance(tmp_path):
    export(tmp_path, lambda x: {"few": x @ matrix(1), "many": tf.nn.softmax(x @ matrix(2, 100))})
    errors = load(tmp_path).precision.errors
    assert errors["many"].tolerance < errors["few"].tolerance and errors["many"].top_class > 0.5


def test_float32_weights_leave_memory(tmp_path):
    if not best_library():
        pytest.skip("the reference kernels read the float32 weights")
    wide = matrix(1, 2048)
    export(tmp_path, lambda x: {"y": tf.tanh(x @ wide) @ wide.T[::-1]})
    exact, lower = (
        engine.load(tmp_path, engine.Options(precision=each, calibration_requests=[RECORDED]))
        for each in ("float32", "int8")
    )
    assert lower.artifact.nbytes < 0.3 * 2 * wide.nbytes < exact.artifact.nbytes


def test_state_is_left_alone(tmp_path):
    calls = tf.Variable(0)
    export(tmp_path, lambda x: {"y": hidden(x), "calls": calls.assign_add(1)}, calls=calls)
    signature = load(tmp_path)
    assert "state" in signature.precision.reason and signature(UNSEEN)["calls"] == 1


def test_no_seeded_draw_is_used_up(tmp_path):
    export(tmp_path, lambda x: {"y": hidden(x), "noise": tf.random.uniform([4], seed=7)})
    signature = load(tmp_path, requests=[rows(4), rows(4, 1)])
    wanted = tf.saved_model.load(str(tmp_path)).signatures["serving_default"](x=UNSEEN)
    assert signature.precision.in_use == "int8"
    np.testing.assert_array_equal(signature(UNSEEN)["noise"], wanted["noise"])


def test_random_answers_cannot_be_checked(tmp_path):
    tf.random.set_seed(None)  # an earlier test's would be written into the model
    export(tmp_path, lambda x: {"y": hidden(x) + tf.random.uniform([WIDTH])})
    assert "answers are random" in load(tmp_path, requests=[rows(4), rows(4, 1)]).precision.reason


def test_the_library_reads_warm_up_records_and_files(tmp_path):
    directory = export(tmp_path / "1", classifier)
    records = [warmup_record("serving_default", x=rows(3, seed)) for seed in range(2)]
    write_records(directory / "assets.extra/tf_serving_warmup_requests", *records)
    assert load(directory, requests=()).precision.checked == 3
    file = write_requests(tmp_path / "requests.json", rows(10))
    assert load(directory, requests=(), calibration_file=str(file)).precision.checked == 5


def test_the_cache_key_covers_the_calibration_file(plain, tmp_path):
    file = write_requests(tmp_path / "requests.json", rows(2))
    for path in (file, tmp_path):
        options = engine.Options(precision="int8", calibration_file=str(path))
        before = key_of(plain, options)
        assert before and before == key_of(plain, options)
        file.write_bytes(file.read_bytes() + b"\n")
        assert key_of(plain, options) != before


@pytest.mark.parametrize(
    ("kind", "wanted", "got", "expected"),
    [
        pytest.param("values", [3.0, 4.0], [3.0, 4.5], 0.1, id="relative to the norm"),
        pytest.param("values", [3, 4, -1e4], [3, 4.5, -1e4], 0.1, id="a mask of -1e4"),
        pytest.param("values", [3, 4, -1e9], [3, 4.5, -1e9], 0.1, id="a mask of -1e9"),
        pytest.param("values", [3, 4, -np.inf], [3, 4.5, -np.inf], 0.1, id="an infinite mask"),
        pytest.param("values", [3, 4, -1e9], [3, 4, 0], 1, id="a lost mask"),
        pytest.param("values", [3e5, 4e5], [3e5, 4.5e5], 0.1, id="large values are no mask"),
        pytest.param("values", [3.0, 4.0], [3.0, np.nan], np.inf, id="a new NaN"),
        pytest.param("values", [0.0, 0.0], [0.0, 0.0], 0, id="zeros"),
        pytest.param("values", [3.0, 4.0], [3.0], 1, id="another shape"),
        pytest.param("scores", [49.0, 51.0], [49.5, 50.5], 0.5, id="an offset hides nothing"),
        pytest.param("labels", [1, 2, 3, 4], [1, 2, 3, 5], 0.25, id="integers"),
        pytest.param("labels", [b"cat", b"dog"], [b"cat", b"fox"], 0.5, id="strings"),
    ],
)
def test_the_measure(kind, wanted, got, expected):
    assert measure([np.array(got)], [np.array(wanted)], kind, 1).error == pytest.approx(expected)
