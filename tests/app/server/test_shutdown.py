"""SIGTERM, and the age of gRPC connections."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.clients import (
    SECONDS,
    answer,
    channel,
    connect,
    get,
    in_flight,
    output,
    post,
    predict_request,
    prediction,
    raw_post,
    raw_reply,
)
from tests.support.serving import eventually, serve

PREDICT = "/v1/models/times:predict"


def is_refused(server):
    try:
        connect(server).close()
    except ConnectionError:
        return True
    return False


def test_readiness_fails_while_requests_are_still_served(times):
    with serve(*times, "--shutdown_delay_seconds=600") as server:
        server.process.terminate()
        eventually(lambda: get(server, "/health/ready").status_code == 503)
        check = health_pb2_grpc.HealthStub(channel(server)).Check
        health = check(health_pb2.HealthCheckRequest())
        assert health.status == health.NOT_SERVING
        answer(get(server, "/health/live"))
        response = post(server, PREDICT)
        assert answer(response) == {"predictions": [3]}
        assert response.headers["Connection"] == "close"
        assert output(prediction(server).Predict(predict_request("times", x=[1.0]))) == [3]


def test_accepted_requests_are_answered_and_the_status_is_0(waiting):
    with serve(*waiting()) as server, connect(server) as idle, ThreadPoolExecutor(1) as pool:
        by_grpc = prediction(server).Predict.future(predict_request("times", x=[2.0]))
        by_rest = pool.submit(post, server, PREDICT, {"signature_name": "rows", "inputs": [1]})
        # Each of these fills one batch, and is only half sent when the signal comes.
        late = {
            connect(server): raw_post(PREDICT, {"signature_name": name, "inputs": [1]})
            for name in ("", "rows")
        }
        for connection, cut in zip(late, (10, -10), strict=True):
            connection.sendall(late[connection][:cut])
            late[connection] = late[connection][cut:]
        eventually(lambda: in_flight(server) == 2)
        server.process.terminate()
        eventually(lambda: is_refused(server))
        assert idle.recv(1) == b""
        for connection, rest in late.items():
            with connection:
                connection.sendall(rest)
                assert raw_reply(connection)[0] == 200
        assert output(by_grpc.result()) == [6]
        assert answer(by_rest.result()) == {"outputs": [2]}
        assert server.process.wait(SECONDS) == 0


def test_the_grace_period_ends_what_would_never_end(waiting):
    with serve(*waiting(), "--shutdown_grace_seconds=0.2") as server, connect(server) as stuck:
        stuck.sendall(raw_post(PREDICT))
        call = prediction(server).Predict.future(predict_request("times", "rows", x=[1.0]))
        eventually(lambda: in_flight(server) == 2)
        server.process.terminate()
        assert server.process.wait(SECONDS) == 0
        assert call.code().name == "UNAVAILABLE"


@pytest.mark.parametrize("after", ["Waiting for a version", "Processes:"])
def test_a_server_that_waits_for_its_model_stops_too(tmp_path, after):
    """As its ports are about to open, and when they have."""
    with serve(f"--model_base_path={tmp_path}", wait=False) as server:
        eventually(lambda: after in server.log())
        assert not server.is_ready()
        server.process.terminate()
        assert server.process.wait(SECONDS) == 0


def test_grpc_connections_are_renewed_without_a_failed_call(times):
    with serve(*times, "--grpc_max_connection_age_seconds=0.3") as server:
        stub, process, peers = prediction(server), psutil.Process(server.process.pid), set()

        def connections_seen():
            assert output(stub.Predict(predict_request("times", x=[1.0]))) == [3]
            sockets = process.net_connections("tcp")
            peers.update(s.raddr for s in sockets if s.laddr.port == server.grpc_port and s.raddr)
            return len(peers)

        eventually(lambda: connections_seen() >= 3)


def test_requests_that_have_arrived_unseen_are_answered(times):
    with serve(*times) as server, ExitStack() as stack:
        stub, request = prediction(server), predict_request("times", x=[1.0])
        stub.Predict(request)
        process = psutil.Process(server.process.pid)
        process.suspend()
        calls = [stub.Predict.future(request) for _ in range(100)]
        connections = [stack.enter_context(connect(server)) for _ in range(100)]
        for connection in connections:
            connection.sendall(raw_post(PREDICT))
        process.terminate()
        process.resume()
        assert {raw_reply(connection)[0] for connection in connections} == {200}
        assert {call.code().name for call in calls} == {"OK"}
        assert server.process.wait(SECONDS) == 0
