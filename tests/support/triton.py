"""Triton's own clients. `triton` is `tritonclient.http` or `tritonclient.grpc`."""

from contextlib import closing

import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype


def connected(triton, server):
    if triton is tritonclient.http:
        return closing(triton.InferenceServerClient(f"127.0.0.1:{server.rest_port}"))
    own_connection = [("grpc.use_local_subchannel_pool", 1)]
    return closing(triton.InferenceServerClient(server.address, channel_args=own_connection))


def tensor(triton, name, array, **options):
    sent = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return sent.set_data_from_numpy(array, **options)


def as_json(triton):
    return {"as_json": True} if triton is tritonclient.grpc else {}
