"""The shipped nginx config, on the server's own host, lets no caller load or unload."""

from types import SimpleNamespace

import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException

from tests.e2e.test_load_balancer import nginx
from tests.support.programs import free_ports, program
from tests.support.serving import serve
from tests.support.triton import connected


def test_loads_and_unloads_do_not_pass(tmp_path):
    program("nginx")
    ports = free_ports(2)
    front = SimpleNamespace(rest_port=ports[0], address=f"127.0.0.1:{ports[1]}")
    with serve("--allow_remote_reload") as replica, nginx(tmp_path, *ports, [replica, replica]):
        for triton in (tritonclient.http, tritonclient.grpc):
            with connected(triton, front) as client:
                for call in (client.load_model, client.unload_model):
                    with pytest.raises(InferenceServerException, match=r"403|PERMISSION_DENIED"):
                        call("digits")
                assert client.is_model_ready("digits")
