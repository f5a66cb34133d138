"""Several processes are one server from outside."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import requests
import tensorflow as tf

from tests.support.clients import (
    SECONDS,
    answer,
    channel,
    connect,
    failed_start,
    metric,
    post,
    raw_post,
    raw_reply,
    refusal,
    write,
)
from tests.support.processes import has_ended
from tests.support.served_models import export_endless
from tests.support.serving import DIGITS, eventually, serve
from tests.support.traffic import ask_grpc, ask_rest, publish, serving, statuses, traffic

TWO, POLL = "--processes=2", "--file_system_poll_wait_seconds=0.1"
CALLS = 40  # each on a new connection, so that all but surely both processes get some
PREDICT = "/v1/models/times:predict"


def workers(server):
    children = psutil.Process(server.process.pid).children()
    return [child for child in children if holds(child, server.rest_port, "LISTEN")]


def holds(process, port, status, peer=None):
    try:
        sockets = process.net_connections("tcp")
    except psutil.Error:
        return False
    return any(
        s.laddr.port == port and s.status == status and (not peer or s.raddr.port == peer)
        for s in sockets
    )


def connect_to(server, process):
    """A connection that this process has accepted."""
    for _ in range(200):
        connection = connect(server)
        connection.sendall(b"GET /health/live HTTP/1.1\r\nHost: test\r\n\r\n")
        raw_reply(connection)
        if holds(process, server.rest_port, "ESTABLISHED", connection.getsockname()[1]):
            return connection
        connection.close()
    pytest.fail(f"Process {process.pid} takes no connections.")


@pytest.fixture
def digits(tmp_path):
    publish(DIGITS / "1", tmp_path / "digits" / "1")
    with serve(
        TWO, "--model_name=digits", f"--model_base_path={tmp_path / 'digits'}", POLL
    ) as server:
        eventually(lambda: workers(server))
        yield server


def test_each_process_reports_the_metrics_of_all(digits):
    assert "Processes: 2" in digits.log()
    for _ in range(CALLS):
        assert ask_rest(digits.url) == 1
    with channel(digits) as opened:
        assert ask_grpc(opened) == 1
    counts = {metric(digits, "savedserve_requests_total", model="digits") for _ in range(CALLS)}
    assert counts == {CALLS + 1}


def test_the_processes_map_the_same_weights(digits):
    def mapped(process):
        with open(f"/proc/{process.pid}/maps") as maps:
            return {line.split()[4] for line in maps if "savedserve-model" in line}  # inodes

    assert mapped(digits.process) == mapped(*workers(digits)) != set()


def test_a_rollout_fails_no_request_and_a_gone_version_is_gone_everywhere(digits, tmp_path):
    with traffic(digits.url, digits.address, clients=8) as record:
        publish(DIGITS / "2", tmp_path / "digits" / "2")
        eventually(lambda: statuses(digits).get(1) == ("END", ""))
        for _ in range(CALLS):
            assert ask_rest(digits.url) == 2
            refusal(post(digits, "digits/versions/1:predict"), 404)
        record.flows(export=2)
        shutil.rmtree(tmp_path / "digits" / "2")
        eventually(lambda: serving(digits) == {1})
        record.flows(export=1)
    assert not record.failures


def test_a_dead_process_is_replaced_and_its_counts_stay(digits):
    (worker,), first = workers(digits), psutil.Process(digits.process.pid)
    for _ in range(CALLS):
        ask_rest(digits.url)
    assert metric(digits, "savedserve_requests_total") == CALLS
    with connect_to(digits, first) as unharmed:
        worker.kill()
        (successor,) = eventually(lambda: [w for w in workers(digits) if w != worker])
        request = raw_post("/v1/models/digits:predict", {"instances": [[0] * 64]})
        unharmed.sendall(request)
        assert raw_reply(unharmed)[0] == 200
    with connect_to(digits, successor) as connection:
        connection.sendall(request)
        assert raw_reply(connection)[0] == 200
    assert metric(digits, "savedserve_requests_total") == CALLS + 2
    assert f"Process {worker.pid} ended" in digits.log()


def test_no_process_outlives_a_killed_server(digits):
    children = psutil.Process(digits.process.pid).children(recursive=True)
    digits.process.kill()
    eventually(lambda: all(has_ended(each.pid) for each in children))


def test_every_process_drains(times):
    with serve(TWO, *times) as server:
        (worker,) = eventually(lambda: workers(server))
        with connect_to(server, worker) as connection:
            request = raw_post(PREDICT)
            connection.sendall(request[:-5])
            server.process.terminate()
            eventually(lambda: not holds(worker, server.rest_port, "LISTEN"))
            connection.sendall(request[-5:])
            assert raw_reply(connection)[::2] == (200, {"predictions": [3]})
        assert server.process.wait(SECONDS) == 0
        assert has_ended(worker.pid)


def test_state_has_one_owner(tmp_path):
    module = tf.Module()
    module.total = tf.Variable(0)
    add = tf.function(lambda x: {"total": module.total.assign_add(x)})
    tf.saved_model.save(module, str(tmp_path / "1"), add.get_concrete_function(tf.constant(1)))
    with serve(TWO, "--model_name=sum", f"--model_base_path={tmp_path}") as server:
        eventually(lambda: workers(server))
        totals = [answer(post(server, "sum:predict", {"inputs": 1})) for _ in range(CALLS)]
        assert [each["outputs"] for each in totals] == list(range(1, CALLS + 1))
        assert metric(server, "savedserve_requests_total") == CALLS


def test_requests_meet_in_one_queue_when_the_wait_is_long(tmp_path):
    module = tf.Module()
    size = tf.function(lambda x: {"size": tf.zeros_like(x) + tf.size(x)})
    signature = size.get_concrete_function(tf.TensorSpec([None], tf.int32))
    tf.saved_model.save(module, str(tmp_path / "m" / "1"), signature)
    text = "max_batch_size { value: 4 } batch_timeout_micros { value: 5000000 }"
    flags = ["--enable_batching", f"--batching_parameters_file={write(tmp_path / 'batch', text)}"]
    flags += ["--model_name=m", f"--model_base_path={tmp_path / 'm'}"]
    with serve(TWO, *flags) as server, ThreadPoolExecutor(4) as pool:
        eventually(lambda: workers(server))
        for _ in range(CALLS // 4):
            replies = pool.map(lambda x: post(server, "m:predict", {"inputs": [x]}), range(4))
            assert [answer(reply)["outputs"] for reply in replies] == [[4]] * 4


def test_every_process_asks_for_the_key(times, tmp_path):
    key = "0123456789abcdef" * 2
    with serve(TWO, *times, f"--api_keys_file={write(tmp_path / 'keys', key)}") as server:
        eventually(lambda: workers(server))
        codes = {
            (bool(headers), reply.status_code)
            for _ in range(CALLS)
            for headers in ({}, {"X-API-Key": key})
            for reply in (
                post(server, PREDICT, headers=headers),
                requests.get(f"{server.url}/v1/models/times", headers=headers),
            )
        }
    assert codes == {(False, 401), (True, 200)}


def test_a_second_server_cannot_share_the_ports(digits, times):
    assert str(digits.rest_port) in failed_start(*times, TWO, f"--rest_api_port={digits.rest_port}")
    assert str(digits.grpc_port) in failed_start(*times, TWO, f"--port={digits.grpc_port}")


def test_a_server_that_is_still_loading_keeps_its_ports(times, tmp_path):
    export_endless(tmp_path / "1")
    with serve(TWO, "--model_name=m", f"--model_base_path={tmp_path}", wait=False) as server:
        eventually(lambda: len(psutil.Process(server.process.pid).children()) == 2)
        assert str(server.grpc_port) in failed_start(*times, TWO, f"--port={server.grpc_port}")


def test_a_stalled_process_does_not_outlive_the_server(times):
    with serve(TWO, *times, "--shutdown_grace_seconds=0") as server:
        (worker,) = eventually(lambda: workers(server))
        worker.suspend()
        server.process.terminate()
        assert server.process.wait(SECONDS) == 0
        eventually(lambda: has_ended(worker.pid))


def test_a_process_that_is_stopped_leaves_its_counts(digits):
    (worker,) = workers(digits)
    for _ in range(CALLS):
        ask_rest(digits.url)
    worker.terminate()
    eventually(lambda: has_ended(worker.pid))
    assert metric(digits, "savedserve_requests_total") == CALLS
