"""Versions arrive, break and leave under a running server."""

import os
import re
import shutil
import time
from itertools import permutations
from pathlib import Path

import pytest
import requests
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from tests.support.serving import DIGITS, eventually, serve
from tests.support.traffic import ask_rest, fails, publish, serving, statuses, traffic

POLL = "--file_system_poll_wait_seconds=0.1"
GRAPH, INDEX = "saved_model.pb", "variables/variables.index"
DATA, ASSET = "variables/variables.data-00000-of-00001", "assets/words.txt"
WARMUP = "assets.extra/tf_serving_warmup_requests"
WORDS = [f"word{number}" for number in range(3000)]
SETTLED_SECONDS = 1.2  # several polls, and the server's wait for quiet


def save(module, function, spec, directory):
    signature = tf.function(function).get_concrete_function(spec)
    tf.saved_model.save(module, str(directory), signature)


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    """The files of a model that has every kind, and answers with twice a word's line number."""
    folder = tmp_path_factory.mktemp("words")
    (folder / "words.txt").write_text("\n".join(WORDS) + "\n")
    module, export = tf.Module(), folder / "export"
    source = tf.lookup.TextFileInitializer(str(folder / "words.txt"), tf.string, -2, tf.int64, -1)
    module.table, module.two = tf.lookup.StaticHashTable(source, -1), tf.Variable(2, dtype=tf.int64)
    spec = tf.TensorSpec([None], tf.string, "word")
    save(module, lambda word: module.table.lookup(word) * module.two, spec, export)
    record = prediction_log_pb2.PredictionLog()
    record.predict_log.request.inputs["word"].CopyFrom(tf.make_tensor_proto(["word1"]))
    (export / WARMUP).parent.mkdir()
    with tf.io.TFRecordWriter(str(export / WARMUP)) as writer:
        writer.write(record.SerializeToString())
    return {name: (export / name).read_bytes() for name in (GRAPH, INDEX, DATA, ASSET, WARMUP)}


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    with serve(f"--model_repository={folder}", POLL) as running:
        running.folder = folder
        yield running


@pytest.fixture
def server(shared_server):
    """Each test adds models of its own to this server's folder."""
    yield shared_server
    for model in list(shared_server.folder.glob("[!.]*")):
        model.rename(model.with_name(f".{model.name}"))


def start_with_digits(server, *names):
    for name in names:
        publish(DIGITS / "1", server.folder / name / "1")
    eventually(lambda: all(serving(server, name) == {1} for name in names))


def write(directory, contents):
    """In place, as a tool does that has allocated the file beforehand."""
    for name, data in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        with open(os.open(directory / name, os.O_WRONLY | os.O_CREAT), "wb") as file:
            file.write(data)


def knows_the_last_word(server, name):
    url = f"{server.url}/v1/models/{name}:predict"
    return requests.post(url, json={"inputs": WORDS[-1:]}).json() == {"outputs": [2 * 2999]}


def load_attempts(server, name):
    text = requests.get(f"{server.url}/metrics").text
    return sum(map(float, re.findall(rf'loads_total{{model="{name}",.*}} (.+)', text)))


def test_a_copy_in_any_order_goes_live_only_when_whole(server, words):
    orders = {f"order{n}": o for n, o in enumerate(permutations([GRAPH, INDEX, DATA, ASSET]))}
    start_with_digits(server, *orders)
    for step in range(4):
        for name, order in orders.items():
            assert step == 0 or serving(server, name) == {1}, order[:step]
            write(server.folder / name / "2", {order[step]: words[order[step]]})
        if step < 3:
            time.sleep(SETTLED_SECONDS)
            for name in orders:
                fails(server, 2, "missing|has no saved_model", name)
    for name in orders:
        eventually(lambda name=name: serving(server, name) == {2})
        assert knows_the_last_word(server, name)


def test_unfinished_files_never_go_live(server, words):
    cases = {}
    for file, data in words.items():
        half = data[: len(data) // 2]
        cases[f"blank{len(cases)}"] = file, bytes(len(data))
        cases[f"half_blank{len(cases)}"] = file, half.ljust(len(data), b"\0")
        if file != ASSET:
            cases[f"short{len(cases)}"] = file, half
    start_with_digits(server, *cases)
    for name, (file, unfinished) in cases.items():
        write(server.folder / name / "staged", words | {file: unfinished})
        (server.folder / name / "staged").rename(server.folder / name / "2")
    for name, (file, _) in cases.items():
        fails(server, 2, file, name)
        assert ask_rest(server.url, model=name) == 1
        write(server.folder / name / "2", {file: words[file]})
    for name in cases:
        eventually(lambda name=name: serving(server, name) == {2})
        assert knows_the_last_word(server, name)


@pytest.mark.parametrize("file", [ASSET, WARMUP])
def test_a_file_that_is_open_for_writing_keeps_its_version_out(server, words, file):
    name = f"open{len(file)}"
    start_with_digits(server, name)
    staged = server.folder / name / "staged"
    write(staged, words)
    with (staged / file).open("wb", buffering=0) as writer, (staged / ASSET).open("rb"):
        writer.write(words[file][:1001])
        staged.rename(staged.with_name("2"))
        fails(server, 2, f"{file}.*process {os.getpid()} is writing", name)
        writer.write(words[file][1001:])
        time.sleep(SETTLED_SECONDS)
        assert serving(server, name) == {1}
        writer.close()
        eventually(lambda: serving(server, name) == {2})
    assert knows_the_last_word(server, name)


def test_an_asset_that_stops_at_a_block_is_waited_for(server, words):
    start_with_digits(server, "block")
    version = server.folder / "block" / "2"
    write(version, words | {ASSET: words[ASSET][:8192]})
    time.sleep(2 * SETTLED_SECONDS)
    assert serving(server, "block") == {1}
    write(version, {ASSET: words[ASSET]})
    eventually(lambda: serving(server, "block") == {2})
    assert knows_the_last_word(server, "block")


def test_a_copy_that_falls_short_of_the_served_version_is_waited_for(server, words):
    write(server.folder / "cut" / "1", words)
    eventually(lambda: serving(server, "cut") == {1})
    write(server.folder / "cut" / "2", words | {ASSET: words[ASSET][:1001]})
    time.sleep(2 * SETTLED_SECONDS)
    assert serving(server, "cut") == {1}
    write(server.folder / "cut" / "2", words)
    eventually(lambda: serving(server, "cut") == {2})
    assert knows_the_last_word(server, "cut")


def test_an_asset_whose_copy_stalled_is_read_again(server, words):
    """Nothing in a bundle says how long a vocabulary is, so the short one does go live."""
    version = server.folder / "stalled" / "1"
    write(version.with_name("staged"), words | {ASSET: b"word0\n"})
    version.with_name("staged").rename(version)
    eventually(lambda: serving(server, "stalled") == {1})
    assert not knows_the_last_word(server, "stalled")
    write(version, {ASSET: words[ASSET]})
    while not knows_the_last_word(server, "stalled"):
        assert serving(server, "stalled") == {1}
        assert time.time() - (version / ASSET).stat().st_mtime < 60


def test_a_broken_version_is_tried_once_until_its_files_change(server):
    start_with_digits(server, "broken")
    write(server.folder / "broken" / "2", {GRAPH: b"not a graph"})
    fails(server, 2, "corrupt", "broken")
    attempts = load_attempts(server, "broken")
    time.sleep(SETTLED_SECONDS)
    assert load_attempts(server, "broken") == attempts > 1
    assert statuses(server, "broken")[2][0] == "END"
    assert ask_rest(server.url, model="broken") == 1
    shutil.copytree(DIGITS / "2", server.folder / "broken" / "2", dirs_exist_ok=True)
    eventually(lambda: ask_rest(server.url, model="broken") == 2)


def test_a_loaded_version_is_not_read_again(server):
    start_with_digits(server, "overwritten")
    shutil.copytree(DIGITS / "2", server.folder / "overwritten" / "1", dirs_exist_ok=True)
    time.sleep(SETTLED_SECONDS)
    assert ask_rest(server.url, model="overwritten") == 1


def test_swaps_and_a_rollback_fail_no_request(server):
    start_with_digits(server, "digits")
    base = server.folder / "digits"
    with traffic(server.url, server.address) as record:
        for version, export in ((2, 2), (3, 1), (4, 2)):
            shutil.copytree(DIGITS / str(export), base / str(version))
            record.flows(export)
        shutil.rmtree(base / "4")
        record.flows(1)
    assert record.failures == []
    expected = {4: ("END", ""), 3: ("AVAILABLE", ""), 2: ("END", ""), 1: ("END", "")}
    eventually(lambda: statuses(server) == expected)


def test_a_load_that_hangs_stalls_no_other_model(server):
    start_with_digits(server, "hung", "other")
    pipe = server.folder / "hung" / "2" / GRAPH
    pipe.parent.mkdir()
    os.mkfifo(pipe)
    with pipe.open("wb"):  # returns once the server has begun to read
        publish(DIGITS / "2", server.folder / "other" / "2")
        eventually(lambda: ask_rest(server.url, model="other") == 2)
        assert statuses(server, "hung") == {2: ("LOADING", ""), 1: ("AVAILABLE", "")}
        assert ask_rest(server.url, model="hung") == 1
        pipe.unlink()


def test_a_missing_base_path_keeps_what_is_loaded_and_an_empty_one_does_not(tmp_path):
    base = tmp_path / "digits"
    publish(DIGITS / "1", base / "1")
    with serve("--model_name=digits", f"--model_base_path={base}", POLL) as server:
        base.rename(tmp_path / "away")
        eventually(lambda: "cannot be listed" in server.log())
        assert ask_rest(server.url) == 1
        base.mkdir()
        eventually(lambda: statuses(server) == {1: ("END", "")})


def data_megabytes(server):
    """Without the libraries' code, of which the kernel maps as much as it likes."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))) >> 10


def test_unloading_returns_the_memory(tmp_path):
    megabytes, module, base = 96, tf.Module(), tmp_path / "models" / "large"
    module.tables = [tf.Variable(tf.random.normal([8192, 128], seed=n)) for n in range(24)]

    def predict(ids):
        return tf.add_n([tf.gather(table, ids) for table in module.tables])

    save(module, predict, tf.TensorSpec([None], tf.int32), tmp_path / "export")
    publish(DIGITS / "1", base / "1")
    with serve("--model_name=large", f"--model_base_path={base}", POLL) as server:
        assert ask_rest(server.url, model="large") == 1
        before = data_megabytes(server)
        (tmp_path / "export").rename(base / "2")
        eventually(lambda: serving(server, "large") == {2})
        assert requests.post(f"{server.url}/v1/models/large:predict", json={"inputs": [7]}).ok
        assert data_megabytes(server) > before + megabytes * 0.75
        (base / "2").rename(tmp_path / "export")
        eventually(lambda: serving(server, "large") == {1})
        eventually(lambda: data_megabytes(server) < before + megabytes * 0.25)
