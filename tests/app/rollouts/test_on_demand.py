"""More models than the budget holds."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

from tests.support.clients import (
    answer,
    fails,
    get,
    metric,
    output,
    post,
    predict_request,
    prediction,
    refusal,
    write,
)
from tests.support.served_models import export, signature, tf1
from tests.support.serving import eventually, serve
from tests.support.traffic import publish, serving

WEIGHTS = 2_000_000  # bytes, beside which the rest of a version is small
BUDGET = int(3.6 * WEIGHTS)  # the pinned model, and two more
PLAIN = range(1, 7)


def looking_up(value, nbytes=WEIGHTS):
    def build():
        x, table = tf1.placeholder("float32", [None]), np.arange(nbytes // 4, dtype="float32")
        y = tf.gather(table + value - 1, tf.cast(x, "int32"))
        return {"serving_default": signature({"x": x}, {"y": y})}

    return build


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    for value in PLAIN:
        export(folder / str(value), looking_up(value))
    export(folder / "huge", looking_up(0, 2 * BUDGET))
    return folder


@pytest.fixture(scope="module", params=[1, 2], ids=["one process", "two processes"])
def server(request, tmp_path_factory, tables, exports):
    """Model `mN` answers 1 with N."""
    folder = tmp_path_factory.mktemp("budget")
    sources = {f"m{value}": tables / str(value) for value in PLAIN}
    sources |= dict.fromkeys(["pinned", "cold", "updated", "cut"], tables / "1")
    sources |= {"huge": tables / "huge", "counter": exports / "counter"}
    for name, source in sources.items():
        publish(source, folder / "models" / name / "1")
    (folder / "models/cut/1/saved_model.pb").write_bytes(b"\x12\xff\x01cut")
    settings = write(folder / "savedserve.toml", "[models.pinned]\npinned = true")
    with serve(
        *(f"--model_repository={folder}/models", f"--settings_file={settings}"),
        *("--load_on_demand", f"--max_model_memory_bytes={BUDGET}"),
        *(f"--processes={request.param}", "--file_system_poll_wait_seconds=0.1"),
    ) as running:
        running.folder = folder / "models"
        yield running


def ask(server, model):
    return answer(post(server, f"{model}:predict"))["predictions"][0]


def loads(server, model):
    return metric(server, "savedserve_loads_total", model=model)


def is_in_memory(server, model):
    return metric(server, "savedserve_model_bytes", model=model) > 0


def test_many_first_requests_cause_one_load(server):
    assert serving(server, "cold") == {1}
    assert (loads(server, "cold"), loads(server, "pinned")) == (0, 1)
    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(ask, [server] * 16, ["cold"] * 16)) == {1}
    assert loads(server, "cold") == 1


def test_the_least_recently_used_gives_way(server):
    for value in (1, 2, 1, 3):
        assert ask(server, f"m{value}") == value
    assert [is_in_memory(server, f"m{value}") for value in (1, 2, 3)] == [True, False, True]
    eventually(lambda: metric(server, "savedserve_evictions_total", model="m2"))
    assert serving(server, "m2") == {1}
    assert "serving_default" in get(server, "/v1/models/m2/metadata").text


def test_evictions_under_load_lose_no_request_and_no_state(server):
    calls = ask(server, "counter")

    def client(seed):
        stub = prediction(server)
        for value in random.Random(seed).choices(PLAIN, k=12):
            if seed % 2:
                assert output(stub.Predict(predict_request(f"m{value}", x=[1.0]))) == [value]
            else:
                assert ask(server, f"m{value}") == value
            assert metric(server, "savedserve_model_bytes") <= BUDGET

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(client, range(6)))
    assert sum(loads(server, f"m{value}") for value in PLAIN) > 2 * len(PLAIN)
    assert (loads(server, "pinned"), ask(server, "counter")) == (1, calls + 1)


def test_a_model_that_can_never_fit_says_so_and_evicts_none(server):
    ask(server, "m1")
    assert f"max_model_memory_bytes is {BUDGET}" in post(server, "huge:predict").json()["error"]
    with fails("RESOURCE_EXHAUSTED", "max_model_memory_bytes"):
        prediction(server).Predict(predict_request("huge", x=[1.0]))
    assert is_in_memory(server, "m1")


def test_a_damaged_model_fails_its_first_request_and_can_be_mended(server, tables):
    assert "saved_model.pb" in post(server, "cut:predict").json()["error"]
    assert "no available version" in refusal(post(server, "cut:predict"), 404)
    publish(tables / "2", server.folder / "cut" / "2")
    eventually(lambda: serving(server, "cut") == {2})
    assert ask(server, "cut") == 2


def test_a_new_version_of_a_model_in_use_loads_before_it_answers(server, tables):
    assert ask(server, "updated") == 1
    publish(tables / "2", server.folder / "updated" / "2")
    eventually(lambda: ask(server, "updated") == 2)
    eventually(lambda: serving(server, "updated") == {2})
    assert loads(server, "updated") == 2
