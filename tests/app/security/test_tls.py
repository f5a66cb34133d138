"""TLS on both protocols. The certificates come from the `openssl` command."""

import json
import subprocess

import grpc
import pytest
import requests
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tests.support.clients import (
    ONE,
    answer,
    failed_start,
    fails,
    output,
    post,
    predict_request,
    prediction,
    write,
)
from tests.support.serving import eventually, serve

REQUEST = predict_request("times", x=[1.0])


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """A folder of NAME.crt and NAME.key, each signed by itself."""
    folder = tmp_path_factory.mktemp("pem")
    for name in ("server", "client", "stranger"):
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
            f"-keyout {name}.key -out {name}.crt -subj /CN={name} "
            "-addext subjectAltName=IP:127.0.0.1"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


def by_https(server, pem, client=None, body=ONE):
    own = client and (pem / f"{client}.crt", pem / f"{client}.key")
    url = f"https://127.0.0.1:{server.rest_port}/v1/models/times:predict"
    return answer(requests.post(url, json=body, verify=pem / "server.crt", cert=own, timeout=60))


def by_grpc(address, pem, client=None, options=None):
    own = [(pem / f"{client}.{kind}").read_bytes() for kind in ("key", "crt") if client]
    credentials = grpc.ssl_channel_credentials((pem / "server.crt").read_bytes(), *own)
    with grpc.secure_channel(address, credentials, options) as channel:
        return output(PredictionServiceStub(channel).Predict(REQUEST, timeout=60))


def tls_flags(pem):
    return f"--tls_cert_file={pem / 'server.crt'}", f"--tls_key_file={pem / 'server.key'}"


def test_one_certificate_covers_both_protocols(times, pem):
    with serve(*times, *tls_flags(pem), wait=False) as server:
        eventually(lambda: "Ready" in server.log())
        rows = 200_000
        assert by_https(server, pem, body={"inputs": [1] * rows}) == {"outputs": [3] * rows}
        assert by_grpc(server.address, pem) == [3]
        with pytest.raises(requests.ConnectionError):
            post(server, "times:predict")
        with fails("UNAVAILABLE"):
            prediction(server).Predict(REQUEST)
        assert "curl https://" in server.log()
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_grpc_listens_on_a_port_and_a_socket_together(times, pem, tmp_path):
    flags = *tls_flags(pem), f"--grpc_socket_path={tmp_path / 's'}"
    with serve(*times, *flags, wait=False) as server:
        eventually(lambda: "Ready" in server.log())
        assert by_grpc(server.address, pem) == [3]
        name = [("grpc.ssl_target_name_override", "127.0.0.1")]
        assert by_grpc(f"unix:{tmp_path / 's'}", pem, options=name) == [3]


def test_client_certificates(times, pem):
    demand = f"--tls_client_ca_file={pem / 'client.crt'}"
    with serve(*times, *tls_flags(pem), demand, wait=False) as server:
        eventually(lambda: "Ready" in server.log())
        assert by_https(server, pem, "client") == {"predictions": [3]}
        assert by_grpc(server.address, pem, "client") == [3]
        for client in (None, "stranger"):
            with pytest.raises(requests.ConnectionError):
                by_https(server, pem, client)
            with fails("UNAVAILABLE"):
                by_grpc(server.address, pem, client)


def test_tensorflow_servings_ssl_config_leaves_rest_plain(times, pem, tmp_path):
    files = {"server_key": "server.key", "server_cert": "server.crt", "custom_ca": "client.crt"}
    fields = [f"{key}: {json.dumps((pem / name).read_text())}" for key, name in files.items()]
    config = write(tmp_path / "ssl", "\n".join([*fields, "client_verify: true"]))
    with serve(*times, f"--ssl_config_file={config}") as server:
        assert by_grpc(server.address, pem, "client") == [3]
        with fails("UNAVAILABLE"):
            by_grpc(server.address, pem)
        answer(post(server, "times:predict"))


@pytest.mark.parametrize("key", ["stranger.key", "absent.key"])
def test_a_key_that_does_not_fit_stops_the_start(times, pem, key):
    said = failed_start(*times, *tls_flags(pem), f"--tls_key_file={pem / key}")
    assert f"tls_key_file {pem / key}" in said


@pytest.mark.parametrize("by_ssl_config", [False, True])
def test_a_certificate_rotates_without_a_restart(times, pem, tmp_path, by_ssl_config):
    def install(name):
        key, cert = ((pem / f"{name}.{kind}").read_text() for kind in ("key", "crt"))
        write(tmp_path / "ssl", f"server_key: {json.dumps(key)} server_cert: {json.dumps(cert)}")
        write(tmp_path / "server.key", key)
        write(tmp_path / "server.crt", cert)

    install("server")
    flags = [*tls_flags(tmp_path), *[f"--ssl_config_file={tmp_path / 'ssl'}"] * by_ssl_config]
    with serve(*times, *flags, wait=False) as server:
        eventually(lambda: "Ready" in server.log())
        write(tmp_path / "server.key", (pem / "stranger.key").read_text())
        eventually(lambda: "The certificate stays" in server.log())
        assert (by_https(server, pem), by_grpc(server.address, pem)) == ({"predictions": [3]}, [3])
        install("stranger")
        eventually(lambda: "the new certificate" in server.log())
        assert by_https(server, tmp_path) == {"predictions": [3]}
        assert by_grpc(server.address, tmp_path) == [3]
