"""A bundle is untrusted: it may read its own files, and reach nothing else."""

import ast
import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import engine
from engine import EngineError, InvalidInput, UnsupportedOps, limits
from tests.support import oracle
from tests.support.oracle import case, const, floats, program, strings

raw = tf.raw_ops


def run(case, directory):
    traced = oracle.trace(case)
    signature = oracle.engine_signature(traced, "cpu", lambda _: None, directory)
    return list(signature({f"in{i:03}": x for i, x in enumerate(traced.feeds.values())}).values())


def path_of(path):
    return strings(os.fsencode(path))


@pytest.fixture
def version(tmp_path):
    """A version's folder, with a secret and another version beside it."""
    for name in ("1/assets/words", "11/words", "secret"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    return tmp_path / "1"


@pytest.mark.parametrize(
    ("op", "build"),
    [
        ("WriteFile", lambda path: raw.WriteFile(filename=path, contents="x")),
        ("Save", lambda path: raw.Save(filename=path, tensor_names=["x"], data=[1.0])),
        (
            "SaveV2",
            lambda p: raw.SaveV2(prefix=p, tensor_names=["x"], shape_and_slices=[""], tensors=[1]),
        ),
        (
            "MergeV2Checkpoints",
            lambda p: raw.MergeV2Checkpoints(checkpoint_prefixes=[p], destination_prefix=p),
        ),
        ("MatchingFiles", lambda path: raw.MatchingFiles(pattern=path)),
        (
            "ImmutableConst",
            lambda _: raw.ImmutableConst(dtype=tf.uint8, shape=[1], memory_region_name="secret"),
        ),
        ("PyFunc", lambda path: raw.PyFunc(input=[path], token="f", Tout=[tf.string])),
        ("PyFuncStateless", lambda p: raw.PyFuncStateless(input=[p], token="f", Tout=[tf.string])),
        ("EagerPyFunc", lambda path: raw.EagerPyFunc(input=[path], token="f", Tout=[tf.string])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ops_that_reach_outside_are_refused_at_load(op, build, version):
    with pytest.raises(UnsupportedOps) as caught:
        run(program(build, path_of(version / "written")), version)
    assert caught.value.ops == [op]


def test_ops_that_print_write_nothing(version, capfd):
    def build(x):
        target = f"file://{version}/written"
        with tf.control_dependencies([raw.PrintV2(input="printed", output_stream=target)]):
            x = raw.DebugIdentityV2(input=x, debug_urls=[target])
            x = raw.DebugIdentity(input=x, tensor_name="x:0", debug_urls=[target])
            return raw.Print(input=x, data=[x], message="printed")

    assert run(program(build, floats(2)), version)[0].tolist() == floats(2).tolist()
    assert not (version / "written").exists()
    assert "printed" not in "".join(capfd.readouterr())


def vocabulary(path):
    table = raw.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64)
    filled = raw.InitializeTableFromTextFileV2(
        table_handle=table, filename=path, key_index=-2, value_index=-1
    )
    with tf.control_dependencies([filled]):
        return raw.LookupTableSizeV2(table_handle=table)


READERS = {
    "ReadFile": lambda path: case("ReadFile", filename=path_of(path)),
    "ReadFile of a constant": lambda path: case("ReadFile", filename=const(path_of(path))),
    "vocabulary": lambda path: program(vocabulary, path_of(path)),
    "lines": lambda path: program(
        lambda name: tf.data.TextLineDataset(name).get_single_element(), path_of(path)
    ),
    "descriptors": lambda path: case(
        "DecodeProtoV2",
        bytes=strings([b""]),
        message_type="M",
        field_names=[],
        output_types=[],
        descriptor_source=str(path),
    ),
    "RestoreV2": lambda path: case(
        "RestoreV2",
        prefix=path_of(path),
        tensor_names=["x"],
        shape_and_slices=[""],
        dtypes=["int32"],
    ),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "name", ["../secret", "../11/words", "assets/../../secret", "link", "folder/secret"]
)
def test_nothing_outside_is_read(reader, name, version):
    (version / "link").symlink_to(version.parent / "secret")
    (version / "folder").symlink_to(version.parent)
    with pytest.raises(InvalidInput, match="outside the model's directory"):
        run(READERS[reader](version / name), version)


def test_a_checkpoint_beside_the_version_is_not_read(version):
    raw.SaveV2(prefix=str(version), tensor_names=["x"], shape_and_slices=[""], tensors=[1])
    with pytest.raises(InvalidInput, match="outside the model's directory"):
        run(READERS["RestoreV2"](version), version)


@pytest.mark.parametrize("name", ["loop", "pipe", "assets", "absent", "a\0b", "x" * 5000], ids=len)
def test_what_is_no_file_is_a_bad_request(name, version):
    (version / "loop").symlink_to("loop")
    os.mkfifo(version / "pipe")
    with pytest.raises(EngineError) as caught:
        run(READERS["ReadFile"](version / name), version)
    assert caught.value.code == "INVALID_ARGUMENT"


def test_a_file_past_the_limit_is_not_read(version, monkeypatch):
    (version / "large").write_bytes(bytes(5000))
    monkeypatch.setattr(limits, "max_tensor_bytes", 4096)
    with pytest.raises(InvalidInput, match="max_tensor_bytes"):
        run(READERS["ReadFile"](version / "large"), version)


@pytest.mark.parametrize("mounted", ["1", "1/assets", "1/assets/words"])
def test_the_links_of_a_mounted_volume_are_followed(mounted, tmp_path):
    """Kubernetes puts the files in a dated folder, and links each top entry through `..data`."""
    top = tmp_path / mounted
    real = top.parent / "..2024_01_01" / (tmp_path / "1/assets/words").relative_to(top.parent)
    real.parent.mkdir(parents=True)
    real.write_text("a\nb\n")
    (top.parent / "..data").symlink_to("..2024_01_01")
    top.symlink_to(f"..data/{top.name}")
    assert run(READERS["vocabulary"](tmp_path / "1/assets/words"), tmp_path / "1") == [np.int64(2)]


FORBIDDEN = {
    *("open", "eval", "exec", "compile", "__import__", "print"),
    *("pickle", "marshal", "ctypes", "subprocess", "socket", "shutil", "tempfile", "urllib"),
    *("write_bytes", "write_text", "tofile", "fromfile", "system", "popen", "unlink", "mkdir"),
}

HARMLESS = {"re.compile", "re2.compile", "wave.open"}  # the last is given bytes


def test_no_kernel_names_a_way_out():
    """A tripwire for new kernels: files are read through `Context`, and none is written."""
    root = Path(engine.__file__).parent / "ops"
    files = [*root.glob("*.py"), *root.glob("*/*.py"), *root.glob("records/examples/*.py")]
    files.remove(root / "state/checkpoint.py")  # it is given paths that have been confined
    files.remove(root / "tokenisers/icu_normaliser.py")  # it calls one library, by fixed names
    assert len(files) > 100
    for file in files:
        used = set()
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Name):
                used.add(node.id)
            elif isinstance(node, ast.Attribute) and ast.unparse(node) not in HARMLESS:
                used.add(node.attr)
            elif isinstance(node, ast.ImportFrom | ast.alias):
                used.add((getattr(node, "module", None) or node.name).partition(".")[0])
        assert not used & FORBIDDEN, file.name
