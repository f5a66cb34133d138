"""`s3://` and `gs://` base paths, against SeaweedFS and against stores that misbehave."""

import json
import signal
from contextlib import contextmanager
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

import pytest
import requests

from engine.errors import LoadError
from engine.serving.sources.downloads import Downloads
from engine.serving.sources.object_storage import ObjectStorage, confined
from engine.serving.sources.stores import s3_options
from tests.support import buckets
from tests.support.serving import DIGITS, eventually, serve
from tests.support.traffic import ask_rest, fails, serving, statuses, traffic

KEYS = {"AWS_ACCESS_KEY_ID": buckets.ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": buckets.SECRET_KEY}


@pytest.fixture(scope="module", autouse=True)
def sealed(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, buckets.sealed(patch, tmp_path_factory.mktemp("h")):
        yield


@pytest.fixture(scope="module")
def seaweedfs(sealed, tmp_path_factory):
    with buckets.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as started:
        yield started


def files_of(export):
    folder = DIGITS / str(export)
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def upload(client, prefix, files):
    for name, data in files.items():
        client.put(f"{prefix}/{name}", data)


def serve_from(uri, cache, environment, **options):
    flags = ["--model_name=digits", f"--model_base_path={uri}", f"--storage_cache_dir={cache}"]
    flags += ["--remote_poll_wait_seconds=0.2", "--load_retry_interval_micros=200000"]
    return serve(*flags, environment=environment, **options)


def plain(address):
    return {"S3_ENDPOINT": address, "S3_USE_HTTPS": "0"}


def downloaded(cache):
    return len(list(cache.rglob("saved_model.pb")))


def test_rollout_outage_and_rollback(seaweedfs, tmp_path):
    process, bucket, second = seaweedfs.process, seaweedfs.client, files_of(2)
    upload(bucket, "my models/digits/1", files_of(1))
    upload(bucket, "my models/digits-other/7", second)
    environment = KEYS | plain(seaweedfs.address) | {"S3_REQUEST_TIMEOUT_MSEC": "500"}
    with (
        serve_from("s3://models/my models/digits/", tmp_path, environment) as server,
        traffic(server.url, server.address, clients=2) as record,
    ):
        upload(bucket, "my models/digits/2", {"saved_model.pb": second.pop("saved_model.pb")})
        missing = "2/variables/variables.index is missing"
        fails(server, 2, missing)
        record.flows(1)
        upload(bucket, "my models/digits/2", second)
        record.flows(2)
        eventually(lambda: statuses(server)[1] == ("END", ""))
        assert downloaded(tmp_path) == 1

        faults = server.log().count("cannot be listed")
        process.send_signal(signal.SIGSTOP)
        try:
            eventually(lambda: server.log().count("cannot be listed") > faults)
            record.flows(2)
        finally:
            process.send_signal(signal.SIGCONT)

        # Through its S3 API, SeaweedFS would go on listing the emptied folder for a while.
        assert requests.delete(f"{seaweedfs.filer_url}my models/digits/2?recursive=true").ok
        record.flows(1)
        assert buckets.SECRET_KEY not in server.log()
    assert record.failures == []


def test_a_public_bucket_needs_no_keys_and_a_killed_servers_files_are_cleared(seaweedfs, tmp_path):
    upload(seaweedfs.client, "1", files_of(1))
    environment = {"AWS_ENDPOINT_URL": f"http://{seaweedfs.address}"}
    with serve_from("s3://models", tmp_path, environment) as server:
        assert ask_rest(server.url) == 1
        Downloads(str(tmp_path)).new_folder()
        assert downloaded(tmp_path) == 1
    Downloads(str(tmp_path)).new_folder()
    assert downloaded(tmp_path) == 0


def test_gs_through_the_xml_api_that_it_shares_with_s3(seaweedfs, tmp_path):
    """No Google service takes part, and so nothing here tests its authentication."""
    upload(seaweedfs.client, "gs/digits/5", files_of(2))
    account = dict.fromkeys(["private_key", "private_key_id", "client_email"], "")
    account |= {"gcs_base_url": f"https://{seaweedfs.tls_address}", "disable_oauth": True}
    environment = {
        "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account),
        "GOOGLE_SKIP_SIGNATURE": "true",
        "SSL_CERT_FILE": seaweedfs.certificate,
    }
    with serve_from("gs://models/gs/digits", tmp_path, environment) as server:
        assert serving(server) == {5}
        assert ask_rest(server.url) == 2


@pytest.fixture
def storage_at(monkeypatch, tmp_path):
    def make(address, uri="s3://bucket/m", **variables):
        for name, value in (KEYS | plain(address) | variables).items():
            monkeypatch.setenv(name, value)
        return ObjectStorage(uri, Downloads(str(tmp_path / "a" / "cache")))

    return make


def test_faults_name_their_cause(seaweedfs, storage_at):
    address = seaweedfs.address
    with pytest.raises(OSError, match="nothing under that prefix"):
        storage_at(address, "s3://models/absent").names()
    with pytest.raises(OSError, match="SignatureDoesNotMatch"):
        storage_at(address, "s3://models/m", AWS_SECRET_ACCESS_KEY="wrong").names()


@pytest.mark.parametrize("variable", ["S3_CA_FILE", "S3_VERIFY_SSL"])
def test_https_with_a_private_certificate(seaweedfs, storage_at, variable):
    seaweedfs.client.put("tls/3/file", b"x")
    place = seaweedfs.tls_address, "s3://models/tls"
    with pytest.raises(OSError, match="InvalidCertificate"):
        storage_at(*place, S3_USE_HTTPS="1").names()
    value = seaweedfs.certificate if variable == "S3_CA_FILE" else "0"
    assert storage_at(*place, S3_USE_HTTPS="1", **{variable: value}).names() == ["3"]


def test_an_error_document_is_not_passed_on(storage_at):
    document = b"<Error><Code>ExpiredToken</Code><Token-0>session-secret</Token-0></Error>"
    with buckets.stand_in(lambda _: (400, document)) as address, pytest.raises(OSError) as raised:
        storage_at(address).names()
    assert "ExpiredToken" in str(raised.value)
    assert "session-secret" not in str(raised.value)


@contextmanager
def bucket_of(objects):
    """Unlike SeaweedFS, and like S3, it keeps keys just as they are given."""

    def answer(path):
        url = urlsplit(path)
        if "list-type" not in parse_qs(url.query):
            return 200, objects.get(unquote(url.path).removeprefix("/bucket/"), b"stray")
        entries = "".join(
            f"<Contents><Key>{escape(key)}</Key><Size>{len(data)}</Size>"
            "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
            for key, data in objects.items()
        )
        return 200, f"<ListBucketResult>{entries}</ListBucketResult>".encode()

    with buckets.stand_in(answer) as address:
        yield address


def test_folder_markers_and_odd_names(storage_at):
    files = {"assets/a b%2F+&é#?.txt": b"odd", "assets/empty": b"", "variables/v": b"data"}
    markers = dict.fromkeys(["", "assets/", "variables/"], b"")
    with bucket_of({f"m/1/{name}": data for name, data in (markers | files).items()}) as address:
        folder = storage_at(address).fetch("1")
    found = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    assert found == files


@pytest.mark.parametrize("name", ["../../../escaped", "a/../../../../escaped", "{root}/escaped"])
def test_keys_cannot_leave_the_cache(storage_at, tmp_path, name):
    name = name.format(root=tmp_path)
    with bucket_of({f"m/1/{name}": b"x"}) as address, pytest.raises((OSError, LoadError)):
        storage_at(address).fetch("1")
    assert not list(tmp_path.rglob("escaped"))
    with pytest.raises(LoadError):  # our own check, should the library ever let the key through
        confined(tmp_path, name)


@pytest.mark.parametrize(
    ("environment", "config", "client"),
    [
        pytest.param({"S3_ENDPOINT": "s3:9000"}, {"endpoint": "https://s3:9000"}, {}, id="HTTPS"),
        pytest.param(
            {"S3_ENDPOINT": "http://s3"}, {"endpoint": "http://s3"}, {"allow_http": True}, id="URL"
        ),
        pytest.param({"AWS_ENDPOINT": "http://s3"}, {}, {"allow_http": True}, id="the library's"),
        pytest.param({"S3_REGION": "b"}, {"region": "b"}, {}, id="the older name for the region"),
        pytest.param(
            {"S3_REGION": "b", "AWS_REGION": "a"}, {"aws_region": "a"}, {}, id="the newer name wins"
        ),
        pytest.param({"S3_VERIFY_SSL": "0"}, {}, {"allow_invalid_certificates": True}, id="trust"),
        pytest.param({"S3_VERIFY_SSL": "1", "S3_ENDPOINT": ""}, {}, {}, id="defaults"),
        pytest.param({"S3_CONNECT_TIMEOUT_MSEC": "9"}, {}, {"connect_timeout": "9ms"}, id="time"),
    ],
)
def test_tensorflow_servings_variables(environment, config, client):
    assert s3_options(environment) == (config, client)


def test_a_credential_may_end_in_a_line_break(seaweedfs, storage_at):
    upload(seaweedfs.client, "echoed/3", {"saved_model.pb": b"x"})
    echoed = {name: f"{value}\n" for name, value in KEYS.items()}
    assert storage_at(seaweedfs.address, "s3://models/echoed", **echoed).names() == ["3"]
    with pytest.raises(OSError):
        storage_at(seaweedfs.address, "s3://models/echoed", AWS_ACCESS_KEY_ID="a\nb").names()


def test_an_odd_key_spoils_only_its_own_version(tmp_path):
    objects = {f"m/1/{name}": data for name, data in files_of(1).items()} | {"m/2/a//b": b"x"}

    def answer(path):
        query = parse_qs(urlsplit(path).query)
        if "list-type" not in query:
            return 200, objects[unquote(path).removeprefix("/bucket/")]
        entries = [f"<CommonPrefixes><Prefix>m/{n}/</Prefix></CommonPrefixes>" for n in (1, 2)]
        if "delimiter" not in query:
            entries = [
                f"<Contents><Key>{key}</Key><Size>{len(data)}</Size>"
                "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
                for key, data in objects.items()
                if key.startswith(query["prefix"][0])
            ]
        return 200, f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()

    with (
        buckets.stand_in(answer) as address,
        serve_from("s3://bucket/m", tmp_path, KEYS | plain(address)) as server,
    ):
        assert ask_rest(server.url) == 1
        fails(server, 2, "a//b")
