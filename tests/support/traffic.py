"""Clients of the digits model that check every answer against TensorFlow's."""

import re
import shutil
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import count

import grpc
import numpy as np
import requests
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from tests.support.serving import DIGITS, eventually

PIXELS = np.random.default_rng(0).uniform(0, 4, (16, 64)).astype("float32")


@cache
def probabilities(export):
    model = tf.saved_model.load(str(DIGITS / str(export)))
    return model.signatures["serving_default"](pixels=PIXELS)["probabilities"].numpy()


def export_behind(answer, row):
    """Which of the example's two exports gives this answer."""
    (export,) = [e for e in (1, 2) if np.allclose(answer, probabilities(e)[row], atol=1e-4)]
    return export


def ask_rest(url, row=0, model="digits", session=requests):
    body = {"instances": [PIXELS[row].tolist()]}
    reply = session.post(f"{url}/v1/models/{model}:predict", json=body, timeout=60)
    assert reply.ok, f"{reply.status_code} {reply.text}"
    return export_behind(reply.json()["predictions"][0]["probabilities"], row)


def ask_grpc(channel, row=0):
    request = predict_pb2.PredictRequest(model_spec={"name": "digits"})
    request.inputs["pixels"].CopyFrom(tf.make_tensor_proto(PIXELS[row : row + 1]))
    reply = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, timeout=60)
    return export_behind(reply.outputs["probabilities"].float_val, row)


def statuses(server, model="digits"):
    listed = requests.get(f"{server.url}/v1/models/{model}", timeout=60).json()
    return {
        int(each["version"]): (each["state"], each["status"]["error_message"])
        for each in listed.get("model_version_status", [])
    }


def serving(server, model="digits"):
    return {v for v, (state, _) in statuses(server, model).items() if state == "AVAILABLE"}


def fails(server, version, cause, model="digits"):
    """Wait until the version has failed for a cause that matches."""
    eventually(lambda: re.search(cause, statuses(server, model).get(version, ("", ""))[1]))


def publish(source, destination):
    """Put a whole version in place at once."""
    staged = shutil.copytree(source, destination.with_name(f"{destination.name}.tmp"))
    staged.rename(destination)


@dataclass
class Traffic:
    answers: list = field(default_factory=list)  # (client, export)
    failures: list = field(default_factory=list)  # (when the request was sent, error)
    clients: int = 0

    def flows(self, export=None):
        """Wait until every client has had several more answers, from that export if named."""
        start = len(self.answers)

        def answered():
            fresh = [client for client, e in self.answers[start:] if export in (None, e)]
            return all(fresh.count(client) >= 5 for client in range(self.clients))

        eventually(answered)


@contextmanager
def traffic(url, address, clients=4):
    """Half of the clients use REST and half gRPC, each on one connection and without retries."""
    probabilities(1), probabilities(2)
    record, stop = Traffic(clients=clients), threading.Event()
    options = [("grpc.enable_retries", 0), ("grpc.use_local_subchannel_pool", 1)]

    def run(client):
        with requests.Session() as session, grpc.insecure_channel(address, options) as channel:
            for turn in count(client):
                row, sent = turn % len(PIXELS), time.monotonic()
                try:
                    if client % 2:
                        record.answers.append((client, ask_grpc(channel, row)))
                    else:
                        record.answers.append((client, ask_rest(url, row, session=session)))
                except Exception as error:
                    record.failures.append((sent, error))
                if stop.is_set():
                    return
                time.sleep(0.002)

    threads = [threading.Thread(target=run, args=[client]) for client in range(clients)]
    for thread in threads:
        thread.start()
    try:
        record.flows()
        yield record
    finally:
        stop.set()
        for thread in threads:
            thread.join()
