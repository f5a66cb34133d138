"""`engine.load` and `predict`, as programs call them."""

import shutil

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

import engine
from tests.support.served_models import echo, export
from tests.support.serving import DIGITS

STROKE = np.array([[0.0, 0, 0, 16, 16, 0, 0, 0] * 8])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    base = tmp_path_factory.mktemp("echo")
    export(base / "1", echo)
    return engine.load(base)


@pytest.mark.parametrize(("path", "version"), [("", "2"), ("1", "1"), ("1/saved_model.pb", "1")])
def test_a_base_path_a_version_or_its_file_loads(path, version):
    model = engine.load(f"{DIGITS}/{path}")
    assert model.directory == DIGITS / version
    assert model.predict(STROKE)["digit"].tolist() == [1]


def test_versions_are_compared_as_numbers(tmp_path):
    for name in ("9", "0010", "11.tmp", "v12"):
        shutil.copytree(DIGITS / "1", tmp_path / name)
    assert engine.load(tmp_path).directory.name == "0010"


@pytest.mark.parametrize(("name", "cause"), [("", "holds no saved_model"), ("x", "No such file")])
def test_a_path_without_a_model_is_refused(tmp_path, name, cause):
    with pytest.raises(engine.LoadError, match=cause) as caught:
        engine.load(tmp_path / name)
    assert caught.value.code == "NOT_FOUND"


@pytest.mark.parametrize(
    ("signature", "value", "expected"),
    [
        pytest.param("float32", np.float32([1, 2]), {"y": [1, 2]}, id="array"),
        pytest.param("float32", [[1], [2]], {"y": [[1], [2]]}, id="list"),
        pytest.param("string", "é", {"y": "é".encode()}, id="scalar"),
        pytest.param("add", 1.0, {"sum": 101}, id="the other input has a default"),
    ],
)
def test_a_single_input_needs_no_name(model, signature, value, expected):
    assert {k: v.tolist() for k, v in model.predict(value, signature).items()} == expected


def test_several_inputs_need_names(model):
    with pytest.raises(engine.InvalidInput, match=r"\['n', 's'\], so pass a dict"):
        model.predict([1.0], "mixed")


@pytest.mark.parametrize(
    ("array", "dtype"),
    [
        *((np.float64([0.1, -np.inf, np.nan]), d) for d in ("float32", "float16", "bfloat16")),
        (np.float64(0.1), "float32"),
        (np.array([0.1], ml_dtypes.bfloat16), "float64"),
        (np.complex128([0.1 + 2j]), "complex64"),
        (np.int64([-(2**31), 7]), "int32"),
        (np.uint8([0, 255]), "int64"),
    ],
    ids=str,
)
def test_arrays_are_cast_as_tensorflow_casts(model, array, dtype):
    got, wanted = model.predict(array, dtype)["y"], tf.cast(array, dtype).numpy()
    assert (got.dtype, got.tobytes()) == (wanted.dtype, wanted.tobytes())


@pytest.mark.parametrize(
    ("array", "dtype", "cause"),
    [
        (np.float64([1.5]), "int32", "must be int32, but float64"),
        (np.complex64([1j]), "float32", "must be float32, but complex64"),
        (np.int64([2]), "bool", "must be bool"),
        (np.float64([1, 1e39]), "float32", r"1e\+39 does not fit"),
        (np.int64([2**31]), "int32", "2147483648 does not fit"),
        (np.int64(-1), "uint64", "-1 does not fit"),
        (np.uint8([255]), "float32", "must be float32, but uint8"),
    ],
    ids=str,
)
def test_another_kind_or_a_value_that_does_not_fit_is_refused(model, array, dtype, cause):
    with pytest.raises(engine.InvalidInput, match=cause):
        model.predict({"x": array}, dtype)
