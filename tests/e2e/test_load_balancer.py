"""nginx, with the shipped config, before two replicas."""

import os
import shutil
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import grpc
import requests
import tensorflow as tf
import yaml
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc
from tensorflow_serving.apis.model_management_pb2 import ReloadConfigRequest
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub

from tests.support.buckets import stand_in
from tests.support.clients import fails
from tests.support.programs import CONFIG, free_ports, program, running
from tests.support.serving import DIGITS, eventually, serve
from tests.support.traffic import PIXELS, ask_grpc, export_behind, publish, serving, traffic


@contextmanager
def nginx(folder, rest_port, grpc_port, replicas):
    """Only the addresses and the temporary folder are changed."""
    changes = {
        "/tmp/": f"{folder}/",
        "listen 8501": f"listen 127.0.0.1:{rest_port}",
        "listen 8500": f"listen 127.0.0.1:{grpc_port}",
    }
    for number, replica in enumerate(replicas, 1):
        changes[f"replica-{number}:8501"] = f"127.0.0.1:{replica.rest_port}"
        changes[f"replica-{number}:8500"] = replica.address
    config = (CONFIG / "nginx" / "nginx.conf").read_text()
    for old, new in changes.items():
        assert old in config
        config = config.replace(old, new)
    (folder / "nginx.conf").write_text(config)
    directives = "daemon off;" + ("user root;" if os.geteuid() == 0 else "")
    arguments = ["-c", folder / "nginx.conf", "-e", "stderr", "-g", directives]
    with running("nginx", *arguments, folder=folder, probe=f"http://127.0.0.1:{rest_port}/"):
        yield f"http://127.0.0.1:{rest_port}", f"127.0.0.1:{grpc_port}"


def counts(replica, protocol):
    lines = requests.get(f"{replica.url}/metrics").text.splitlines()
    return [line for line in lines if f'protocol="{protocol}"' in line]


def takes_both_protocols(replica):
    return counts(replica, "rest") and counts(replica, "grpc")


def check_large_requests(url, address):
    """Above nginx's default limit of a megabyte."""
    rows = PIXELS[[3] * 5000]
    reply = requests.post(f"{url}/v1/models/digits:predict", json={"inputs": rows.tolist()})
    assert export_behind(reply.json()["outputs"]["probabilities"], 3) == 1
    request = predict_pb2.PredictRequest(model_spec={"name": "digits"})
    request.inputs["pixels"].CopyFrom(tf.make_tensor_proto(rows))
    with grpc.insecure_channel(address) as channel:
        outputs = (
            prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request).outputs
        )
    assert export_behind(tf.make_ndarray(outputs["probabilities"]), 3) == 1


def test_a_rollout_and_restarts_fail_no_request(tmp_path):
    program("nginx")
    base, ports = tmp_path / "models" / "digits", free_ports(6)
    publish(DIGITS / "1", base / "1")
    environment = yaml.safe_load((CONFIG / "compose.yaml").read_text())["x-replica"]["environment"]
    flags = [f"--model_repository={base.parent}", "--grpc_max_connection_age_seconds=2"]
    with ExitStack() as stack:

        def start(number):
            where = {"rest_port": ports[number], "grpc_port": ports[2 + number]}
            return stack.enter_context(serve(*flags, environment=environment, **where))

        replicas = [start(0), start(1)]
        front = stack.enter_context(nginx(tmp_path, *ports[4:], replicas))
        check_large_requests(*front)
        with traffic(*front, clients=6) as record:
            shutil.copytree(DIGITS / "2", base / "2")
            eventually(lambda: all(serving(replica) == {2} for replica in replicas))
            for number in (0, 1):
                replicas[number].process.terminate()
                assert replicas[number].process.wait(60) == 0
                record.flows(2)
                replicas[number] = start(number)
                eventually(lambda number=number: takes_both_protocols(replicas[number]))
            assert record.failures == []

            replicas[0].process.kill()
            replicas[0].process.wait()
            # Its sockets take calls until the kernel has closed them, tens of milliseconds on.
            gone = time.monotonic()
            record.flows(2)
            record.flows(2)
        assert [error for sent, error in record.failures if sent > gone] == []


def test_grpc_calls_leave_a_replica_before_it_stops(tmp_path):
    program("nginx")
    with (
        serve("--shutdown_delay_seconds=600") as leaving,
        serve() as staying,
        nginx(tmp_path, *free_ports(2), [leaving, staying]) as (_, address),
        grpc.insecure_channel(address) as channel,
    ):

        def gets_calls():
            before = counts(leaving, "grpc")
            assert [ask_grpc(channel) for _ in range(30)] == [2] * 30
            return counts(leaving, "grpc") != before

        eventually(gets_calls)
        leaving.process.terminate()
        eventually(lambda: not gets_calls(), seconds=30)


def test_a_reload_does_not_pass(tmp_path):
    program("nginx")
    with (
        serve("--allow_remote_reload") as replica,
        nginx(tmp_path, *free_ports(2), [replica, replica]) as (_, address),
        grpc.insecure_channel(address) as channel,
        fails("PERMISSION_DENIED"),
    ):
        ModelServiceStub(channel).HandleReloadConfigRequest(ReloadConfigRequest(), timeout=60)


def test_a_post_that_a_replica_has_read_is_not_sent_again(tmp_path):
    program("nginx")
    posts = []

    def answer(path):
        if path != "/":
            posts.append(path)
            raise ConnectionAbortedError  # as a replica that dies before it answers
        return 200, b""

    with stand_in(answer) as first, stand_in(answer) as second:
        replicas = [SimpleNamespace(address=a, rest_port=a.split(":")[1]) for a in (first, second)]
        with nginx(tmp_path, *free_ports(2), replicas) as (url, _):
            assert requests.post(f"{url}/v1/models/m:predict", timeout=60).status_code == 502
    assert len(posts) == 1
