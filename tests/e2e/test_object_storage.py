"""`s3://`, `gs://` and `az://` base paths, against SeaweedFS and against stores that misbehave."""

import json
import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Barrier
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

import pytest
import requests

from engine.errors import Cancelled, LoadError
from engine.serving.sources import publishing, uploads
from engine.serving.sources.downloads import Downloads
from engine.serving.sources.manifest import MANIFEST, measure
from engine.serving.sources.object_storage import ObjectStorage, confined
from engine.serving.sources.stores import azure_options, s3_options
from tests.support import buckets
from tests.support.clients import metric, write
from tests.support.serving import COMMAND, DIGITS, ROOT, eventually, serve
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


def publish(source, uri, progress=lambda _: None):
    manifest = {name: measure(source / name) for name in publishing.list_files(source)}
    return publishing.publish(source, manifest, uploads.Bucket(uri), progress)


def stored(client, prefix):
    keys = [each["path"] for each in client.list(prefix).collect()]
    return {key.removeprefix(f"{prefix}/"): bytes(client.get(key).bytes()) for key in keys}


def test_a_version_is_published_in_one_step_and_held_to_its_manifest(
    seaweedfs, storage_at, tmp_path
):
    uri, bucket = "s3://models/published", seaweedfs.client
    storage, seen = storage_at(seaweedfs.address, uri), set()
    done = subprocess.run([*COMMAND, "publish", DIGITS / "1", uri], cwd=ROOT, capture_output=True)
    assert done.stdout.decode() == f"Published version 1: {uri}/1\n", done.stderr
    source = shutil.copytree(DIGITS / "2", tmp_path / "export")
    (source / "assets").mkdir(exist_ok=True)
    (source / "assets/words").write_text("red\ngreen\n")
    with serve_from(uri, tmp_path, {}) as server:
        assert publish(source, uri, lambda _: seen.update(storage.names())) == 2
        assert seen == {"1", ".publishing-2"}
        eventually(lambda: ask_rest(server.url) == 2)
        copy = stored(bucket, "published/2") | {"assets/words": b"red\n"}
        upload(bucket, "published/3", dict(sorted(copy.items())))
        fails(server, 3, "3/assets/words has 4 bytes, but was published with 10")
        assert 3 not in serving(server)


def test_publishers_that_claim_the_same_number(seaweedfs, storage_at, monkeypatch):
    storage_at(seaweedfs.address)
    together = Barrier(2)

    def in_step(*arguments):
        if (version := publishing.next_version(*arguments)) == 1:
            together.wait(60)
        return version

    monkeypatch.setattr(uploads, "next_version", in_step)
    with ThreadPoolExecutor() as pool:
        versions = list(pool.map(lambda n: publish(DIGITS / n, "s3://models/raced"), "12"))
    assert sorted(versions) == [1, 2]
    for export, version in enumerate(versions, 1):
        found = stored(seaweedfs.client, f"raced/{version}")
        assert found.pop(MANIFEST)
        assert found == files_of(export)
    assert not [key for key in stored(seaweedfs.client, "raced") if key.startswith(".")]


def test_a_large_file_arrives_whole_or_not_at_all(seaweedfs, storage_at, tmp_path, monkeypatch):
    storage_at(seaweedfs.address)
    monkeypatch.setattr(uploads, "_PART_BYTES", 5 << 20)  # the least that S3 allows
    (source := tmp_path / "export").mkdir()
    (source / "weights").write_bytes(data := os.urandom(6 << 20))
    sizes = []

    def stop_in_the_second_part(size):
        sizes.append(size)
        if sum(sizes) > 5 << 20:
            raise Cancelled("Interrupted.")

    with pytest.raises(Cancelled):
        publish(source, "s3://models/large", stop_in_the_second_part)
    assert stored(seaweedfs.client, "large") == {}
    version = publish(source, "s3://models/large")
    assert stored(seaweedfs.client, f"large/{version}")["weights"] == data


def test_credentials_that_cannot_delete_write_nothing(storage_at):
    paths, document = [], b"<Error><Code>AccessDenied</Code></Error>"
    with buckets.stand_in(lambda path: paths.append(path) or (403, document)) as address:
        storage_at(address)
        with pytest.raises(OSError, match="AccessDenied"):
            publish(DIGITS / "1", "s3://bucket/m")
    assert paths == ["/bucket?delete"]


@pytest.mark.parametrize("variable", ["GOOGLE_BASE_URL", "STORAGE_EMULATOR_HOST"])
def test_a_public_gs_bucket_needs_no_credentials(seaweedfs, storage_at, variable):
    """`sealed` fails if the instance is asked."""
    upload(seaweedfs.client, "open/4", files_of(1))
    storage = storage_at("", "gs://models/open", **{variable: f"http://{seaweedfs.address}"})
    assert storage.names() == ["4"]
    assert (storage.fetch("4") / "saved_model.pb").read_bytes() == files_of(1)["saved_model.pb"]


@pytest.mark.parametrize("variable", ["GOOGLE_SKIP_SIGNATURE", "STORAGE_EMULATOR_HOST"])
def test_unsigned_writes_to_gs_do_not_ask_the_instance(seaweedfs, storage_at, variable):
    url = f"http://{seaweedfs.address}"
    value = "true" if variable == "GOOGLE_SKIP_SIGNATURE" else url
    storage_at("", GOOGLE_BASE_URL=url, **{variable: value})
    with pytest.raises(OSError, match="AccessDenied"):
        publish(DIGITS / "1", "gs://models/unsigned")


def test_a_private_gs_bucket_gets_the_instances_token(storage_at):
    listing = b"<ListBucketResult><CommonPrefixes><Prefix>m/3/</Prefix></CommonPrefixes>"
    token, headers = json.dumps({"access_token": "t", "expires_in": 3600}).encode(), []

    def bucket(_):
        is_known = headers[-1]["Authorization"] == "Bearer t"
        return (200, listing + b"</ListBucketResult>") if is_known else (403, b"")

    with (
        buckets.stand_in(lambda _: (200, token)) as instance,
        buckets.stand_in(bucket, headers) as address,
    ):
        hosts = dict.fromkeys(buckets.GOOGLE_METADATA_HOSTS, instance)
        storage = storage_at("", "gs://bucket/m", GOOGLE_BASE_URL=f"http://{address}", **hosts)
        assert storage.names() == storage.names() == ["3"]
    assert [each["Authorization"] for each in headers] == [None, "Bearer t", "Bearer t"]


def test_az_with_a_connection_string(tmp_path):
    objects, headers = {f"m/6/{name}": data for name, data in files_of(2).items()}, []

    def answer(path):
        query = parse_qs(urlsplit(path).query)
        if "comp" not in query:
            return 200, objects[unquote(path).removeprefix("/me/box/")]
        blobs = "<BlobPrefix><Name>m/6/</Name></BlobPrefix>"
        if "delimiter" not in query:
            blobs = "".join(
                f"<Blob><Name>{key}</Name><Properties><Content-Length>{len(data)}</Content-Length>"
                "<Last-Modified>Wed, 01 Jan 2020 00:00:00 GMT</Last-Modified>"
                "<Content-Type>text/plain</Content-Type></Properties></Blob>"
                for key, data in objects.items()
            )
        return 200, f"<EnumerationResults><Blobs>{blobs}</Blobs></EnumerationResults>".encode()

    with buckets.stand_in(answer, headers) as address:
        connection = f"AccountName=me;AccountKey=a2V5cw==;BlobEndpoint=http://{address}/me;"
        environment = {"AZURE_STORAGE_CONNECTION_STRING": connection}
        with serve_from("az://box/m", tmp_path, environment) as server:
            assert serving(server) == {6}
            assert ask_rest(server.url) == 2
    assert all(each["Authorization"].startswith("SharedKey me:") for each in headers)


def test_a_shared_access_signature_is_not_passed_on(storage_at):
    paths, document = [], b"<Error><Code>AuthenticationFailed</Code></Error>"
    with buckets.stand_in(lambda path: paths.append(path) or (403, document)) as address:
        connection = f"BlobEndpoint=http://{address}/me;SharedAccessSignature=sv=1&sig=secret"
        with pytest.raises(OSError, match="AuthenticationFailed") as raised:
            storage_at("", "az://box/m", AZURE_STORAGE_CONNECTION_STRING=connection).names()
    assert "sig=secret" in paths[0]
    assert "secret" not in str(raised.value)


def test_a_shared_access_signature_deletes_without_a_batch(storage_at):
    paths = []
    with buckets.stand_in(lambda path: paths.append(path) or (403, b"")) as address:
        connection = f"BlobEndpoint=http://{address}/me;SharedAccessSignature=?sv=1&sig=secret%2B"
        storage_at("", "az://box/m", AZURE_STORAGE_CONNECTION_STRING=connection)
        with pytest.raises(OSError, match="403") as raised:
            publish(DIGITS / "1", "az://box/my m")
    assert len(paths) == 1
    assert re.fullmatch(r"/me/box/my%20m/\.publishing-\w+\?sv=1&sig=secret%2B", paths[0])
    assert "secret" not in str(raised.value)


def test_on_demand_from_a_bucket(seaweedfs, tmp_path):
    """With room for one version, so each comes back from its download."""
    for version in (1, 2):
        upload(seaweedfs.client, f"lazy/{version}", files_of(1))
    settings = write(tmp_path / "s.toml", "[models.digits]\ntraffic = { 1 = 0, 2 = 1 }")
    environment = KEYS | plain(seaweedfs.address) | {"SAVEDSERVE_SETTINGS_FILE": str(settings)}
    environment |= {"SAVEDSERVE_LOAD_ON_DEMAND": "true", "SAVEDSERVE_PROCESSES": "1"}
    environment |= {"SAVEDSERVE_MAX_MODEL_MEMORY_BYTES": "500000"}
    with serve_from("s3://models/lazy", tmp_path, environment) as server:
        eventually(lambda: serving(server) == {1, 2})
        assert downloaded(tmp_path) == 0
        for version in (1, 2, 1):
            assert ask_rest(server.url, model=f"digits/versions/{version}") == 1
        assert (downloaded(tmp_path), metric(server, "savedserve_loads_total")) == (2, 3)


def test_azures_variables():
    connection = "AccountName=a;AccountKey=old==;EndpointSuffix=example.net"
    given = {"AZURE_STORAGE_CONNECTION_STRING": connection, "AZURE_STORAGE_KEY": "new==\n"}
    wanted = {"account_name": "a", "account_key": "new==", "endpoint": "https://a.blob.example.net"}
    assert azure_options(given) == (wanted, {})
    with pytest.raises(OSError, match="set AZURE_STORAGE_ACCOUNT_NAME"):
        azure_options({})
