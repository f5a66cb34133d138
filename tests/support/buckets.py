"""Object stores on loopback, and an environment in which a client can reach nothing else."""

import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import requests
from obstore.store import S3Store

from tests.support.programs import free_ports, make_certificate, running
from tests.support.serving import eventually

ACCESS_KEY, SECRET_KEY = "test-access-key", "test-secret-key"
CLOUD_VARIABLES = ("AWS_", "S3_", "GOOGLE_", "GCE_", "SERVICE_ACCOUNT", "STORAGE_EMULATOR", "AZUR")
METADATA_URLS = ("AWS_METADATA_ENDPOINT", "AZURE_MSI_ENDPOINT", "IDENTITY_ENDPOINT")
GOOGLE_METADATA_HOSTS = ("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP")


@contextmanager
def stand_in(answer, headers=None):
    """An HTTP server that replies with `answer(path)`, a status and a body. Yields host:port.

    Before that, it adds the request's headers to the list `headers`.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if headers is not None:
                headers.append(self.headers)
            status, body = answer(self.path)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Last-Modified", "Wed, 01 Jan 2020 00:00:00 GMT")
            self.send_header("ETag", '"1"')
            self.end_headers()
            self.wfile.write(body)

        do_PUT = do_POST = do_DELETE = do_CONNECT = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@contextmanager
def sealed(patch, home):
    """Drop the developer's cloud settings, and fail if anything asks for metadata or a cloud."""
    for name in list(os.environ):
        if name.upper().startswith(CLOUD_VARIABLES) or "PROXY" in name.upper():
            patch.delenv(name)
    strays = []
    with stand_in(lambda path: strays.append(path) or (403, b"")) as trap:
        for name in (*METADATA_URLS, "HTTP_PROXY", "HTTPS_PROXY"):
            patch.setenv(name, f"http://{trap}")
        for name in GOOGLE_METADATA_HOSTS:
            patch.setenv(name, trap)
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("HOME", str(home))
        yield
    assert strays == []


@contextmanager
def seaweedfs(folder):
    """With one bucket, `models`, which anyone may read. A signed request must be signed right."""
    keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identities = [
        {"name": "owner", "credentials": keys, "actions": ["Admin", "Read", "List", "Write"]},
        {"name": "anonymous", "actions": ["Read", "List"]},
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    make_certificate(folder)
    # It would make seven volumes at the first write, and wait 15 s before the second.
    (folder / "master.toml").write_text("[master.volume_growth]\ncopy_1 = 1\n")
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")] + ["s3.port.https"]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    address = f"127.0.0.1:{ports['s3.port']}"
    with running(
        *("weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=16"),
        *("-volume.max=32", "-volume.minFreeSpace=0", "-s3", "-s3.config=s3.json"),
        *("-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
        *("-s3.cert.file=cert.pem", "-s3.key.file=key.pem"),
        *(f"-{name}={port}" for name, port in ports.items()),
        folder=folder,
        probe=f"http://{address}/healthz",
    ) as process:
        url = f"http://127.0.0.1:{ports['filer.port']}/buckets/models/"
        eventually(lambda: requests.post(url).ok)
        topology = f"http://127.0.0.1:{ports['master.port']}/dir/status"
        eventually(lambda: str(ports["volume.port"]) in requests.get(topology).text)
        client = S3Store(
            "models",
            endpoint=f"http://{address}",
            access_key_id=ACCESS_KEY,
            secret_access_key=SECRET_KEY,
            client_options={"allow_http": True},
        )
        yield SimpleNamespace(
            process=process,
            client=client,
            filer_url=url,
            address=address,
            tls_address=f"127.0.0.1:{ports['s3.port.https']}",
            certificate=str(folder / "cert.pem"),
        )
