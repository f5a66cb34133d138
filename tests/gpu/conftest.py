from tests.gpu.fixtures import gpu  # noqa: F401 (a fixture)
