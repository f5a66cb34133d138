"""Who counts as a program on the server's own host, over HTTP."""

import pytest

from app.transports.http.exchange import Exchange

case = pytest.param


@pytest.mark.parametrize(
    ("peer", "host", "local"),
    [
        ("127.0.0.1", "localhost:8501", True),
        ("127.0.0.1", "LocalHost", True),
        ("::1", "[::1]:8501", True),
        ("::1", "[::1]", True),
        ("::ffff:127.0.0.1", "127.0.0.1:8501", True),
        case("203.0.113.7", "localhost:8501", False, id="another host"),
        case("::ffff:203.0.113.7", "127.0.0.1", False, id="another host, mapped"),
        case("127.0.0.6", "localhost", False, id="Istio's sidecar"),
        case("", "localhost", False, id="no peer"),
        ("127.0.0.1", "models.example.test", False),
        ("127.0.0.1", "localhost.example.test", False),
        ("127.0.0.1", "127.0.0.1.example.test:8501", False),
        ("127.0.0.1", "\xff", False),
        ("127.0.0.1", "", False),
    ],
)
def test_the_peer_and_the_host_must_be_loopback(peer, host, local):
    assert (
        Exchange(b"POST", b"/", {b"host": host.encode("latin-1")}, True, peer).is_local() == local
    )
