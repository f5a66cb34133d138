import os

from tests.gpu.fixtures import gpu  # noqa: F401 (a fixture)


def pytest_collection_modifyitems(items):
    """`python -m tests.gpu` shares a long file out among processes."""
    if shard := os.environ.get("SAVEDSERVE_SHARD"):
        number, count = map(int, shard.split("/"))
        items[:] = items[number::count]
