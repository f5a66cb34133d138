import json
import shutil
import subprocess

import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from app.cli.inspect import main
from tests.support import command_models as models
from tests.support.serving import DIGITS, serve


@pytest.fixture(scope="module")
def varied(savedserve, base_path):
    done = savedserve("inspect", base_path("varied"), "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("path", "version"), [(DIGITS, 2), (DIGITS / "1", 1), (DIGITS / "1/saved_model.pb", 1)]
)
def test_a_version_or_the_latest_of_a_base_path(savedserve, path, version, without_tensorflow):
    done = savedserve("inspect", path, environment=without_tensorflow)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(f"{DIGITS / str(version)}\n")
    assert ["input", "pixels", "float32", "[-1,", "64]"] in map(str.split, done.stdout.split("\n"))
    assert done.stdout.endswith("This model will run.\n")


def test_it_says_how_each_signature_runs(varied):
    signatures = varied["signatures"]
    assert (varied["runs"], varied["warmup_records"]) == (True, 2)
    assert signatures["serving_default"]["inputs"] == {"ids": {"dtype": "int32", "shape": [-1, -1]}}
    assert signatures["serving_default"]["batched"]
    assert not signatures["centred"]["batched"]
    assert "Mean" in signatures["centred"]["unbatched_because"]
    assert [name for name in signatures if signatures[name]["stateful"]] == ["counter"]
    assert signatures["image"]["backends"]["host"]["DecodeJpeg"] == 1
    assert "Mean" in signatures["centred"]["backends"]["cpu"]


def test_every_request_can_be_pasted(varied, base_path):
    with serve(f"--model_base_path={base_path('varied')}", "--model_name=varied") as server:
        for name, signature in varied["signatures"].items():
            command = signature["request"].replace("http://localhost:8501", server.url)
            done = subprocess.run(
                ["sh", "-c", f"{command} --noproxy '*'"], capture_output=True, timeout=60
            )
            assert "outputs" in json.loads(done.stdout), name


def test_a_signature_with_a_missing_op_is_disabled(savedserve, base_path):
    text, document = (savedserve("inspect", base_path("foreign"), *f) for f in ([], ["--json"]))
    assert text.returncode == 0 and "Signature files is disabled" in text.stdout
    disabled = {"files": ["MatchingFiles"], "training": ["AllCandidateSampler"]}
    assert json.loads(document.stdout)["disabled_signatures"] == disabled


def test_a_model_without_signatures_is_told_so(savedserve, tmp_path):
    tf.saved_model.save(tf.Module(), str(tmp_path))
    done = savedserve("inspect", tmp_path)
    assert done.returncode == 1 and "has no signatures" in done.stdout


def test_missing_ops_are_listed_with_the_remedy(savedserve, base_path, tmp_path):
    file = shutil.copytree(base_path("foreign") / "1", tmp_path / "1") / "saved_model.pb"
    stored = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    signatures = stored.meta_graphs[0].signature_def
    signatures["serving_default"].CopyFrom(signatures["files"])
    file.write_bytes(stored.SerializeToString())
    text, document = (savedserve("inspect", tmp_path, *f) for f in ([], ["--json"]))
    assert text.returncode == document.returncode == 1
    for expected in ("will NOT run", "Signature words", "MatchingFiles", "--runtime=tensorflow"):
        assert expected in text.stdout
    report = json.loads(document.stdout)
    assert not report["runs"]
    assert report["unsupported_ops"] == ["AllCandidateSampler", "MatchingFiles"]
    assert report["signatures"]["words"]["outputs"] == {"ids": {"dtype": "int64", "shape": [-1]}}


def test_tags_pick_the_graph(savedserve, base_path):
    done = savedserve("inspect", base_path("foreign"), "--saved_model_tags=serve,other", "--json")
    assert done.returncode == 0
    assert list(json.loads(done.stdout)["signatures"]) == ["only"]


@pytest.mark.parametrize(
    ("file", "message"),
    [("saved_model.pb", "corrupt"), ("assets.extra/tf_serving_warmup_requests", "Record 1")],
)
def test_what_would_fail_the_load_fails_here(savedserve, tmp_path, file, message):
    version = shutil.copytree(DIGITS / "1", tmp_path / "1")
    models.write_records(version / file, models.warmup_record("", pixels=[1.0]))
    done = savedserve("inspect", version)
    assert done.returncode == 1
    assert message in done.stdout


def test_a_name_cannot_control_the_terminal(savedserve, tmp_path):
    done = savedserve("inspect", shutil.copytree(DIGITS / "1", tmp_path / "a\x1b[2J"))
    assert "a\\x1b[2J" in done.stdout
    assert "\x1b" not in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "absent cannot be read"),
        (["docs"], "no saved_model.pb, model.tflite or numbered folders"),
        ([DIGITS, "--device=abacus"], "device must be"),
    ],
)
def test_bad_arguments(savedserve, arguments, message):
    done = savedserve("inspect", *arguments)
    assert done.returncode == 2
    assert message in done.stderr


def test_why_names_what_declined_an_op(tmp_path, capsys):
    def almost_gelu(x, text):
        return x * (tf.math.erf(x / 1.4) + 1) * 0.5, tf.nn.gelu(x), tf.strings.lower(text)

    specs = [tf.TensorSpec([None, 4]), tf.TensorSpec([None], tf.string)]
    tf.saved_model.save(tf.Module(), tmp_path, tf.function(almost_gelu, input_signature=specs))
    assert main([str(tmp_path), "--why", "--json"]) == 0
    declined = json.loads(capsys.readouterr().out)["signatures"]["serving_default"]["declined"]
    assert {(each["by"], each["op"], each["reason"]) for each in declined} == {
        ("GELU", "Mul", "the arithmetic around its Erf is not GELU's"),
        ("cpu", "StringLower", "the back end has no rule for this op"),
    }
    assert main([str(tmp_path), "--why"]) == 0
    assert "cpu: StringLower at 'StringLower': the back end has" in capsys.readouterr().out
