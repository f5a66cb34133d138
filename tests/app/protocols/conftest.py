import pytest
import tritonclient

from tests.support.triton import connected


@pytest.fixture(params=["http", "grpc"])
def triton(request):
    return getattr(tritonclient, request.param)


@pytest.fixture
def client(triton, server):
    with connected(triton, server) as made:
        yield made
