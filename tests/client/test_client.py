"""The client, against savedserve and against TensorFlow behind TensorFlow Serving's stubs.

All is in one file so that one worker, and one server, runs it.
"""

import asyncio
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from savedserve_client import (
    TLS,
    AsyncClient,
    Client,
    DeadlineExceeded,
    InvalidInput,
    NotFound,
    ServingError,
    TensorSpec,
    Unauthenticated,
    Unavailable,
    VersionStatus,
    calls,
    serialize_example,
)
from tests.client.stand_in import standing_in
from tests.support.clients import in_flight, post, proto, write
from tests.support.programs import make_certificate
from tests.support.served_models import DTYPES
from tests.support.serving import ROOT, eventually, serve
from tests.support.traffic import PIXELS, probabilities

ENDLESS = 2**62
QUEUE_FULL = "The batch scheduling queue to which this task was submitted is full"
ONLY_DEPENDENCIES = """
import sys

class Absent:
    def find_spec(name, path, target=None):
        present = {"savedserve_client", "google", "grpc", "numpy", "typing_extensions"}
        if not (path or name[0] == "_" or name in present | sys.stdlib_module_names):
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Absent)
"""


def echo(client, value, dtype):
    return client.predict("echo", value, signature=dtype)["y"]


def refusing(code, message):
    return lambda context: context.abort(grpc.StatusCode[code], message)


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(calls, "_FIRST_PAUSE_SECONDS", 0.001)


class TestPredict:
    def test_digits_get_tensorflows_answer(self, client):
        outputs = client.predict("digits", {"pixels": PIXELS.astype("float64")})
        assert isinstance(outputs, dict) and outputs.version == 2
        np.testing.assert_allclose(outputs["probabilities"], probabilities(2), atol=1e-5)

    @pytest.mark.parametrize("dtype", DTYPES)
    def test_every_dtype_and_shape_comes_back(self, either, dtype):
        held = np.dtype(tf.as_dtype(dtype).as_numpy_dtype)
        if dtype == "string":
            values = [b"", b"a\0", b"\xff" * 200, "é".encode()]
        elif held.kind in "iu":
            values = [np.iinfo(held).min, np.iinfo(held).max, 1, 2]
        else:
            values = [0, -0.1, np.inf, 2 - 3j if held.kind == "c" else np.nan]
        square = np.array(values, held).reshape(2, 2)
        for sent in (square, square.T, square[1, 1, ...], square[:0]):
            got = echo(either, sent, dtype)
            wanted = sent.astype("float32") if dtype == "bfloat16" else sent
            np.testing.assert_array_equal(got, wanted, strict=True)
            assert got.flags.writeable

    def test_a_reply_may_pass_grpcs_default_limit(self, client):
        sent = np.arange(1_200_000, dtype="float32")
        np.testing.assert_array_equal(echo(client, sent, "float32"), sent)

    def test_outputs_can_be_chosen_and_defaults_left_out(self, either):
        inputs = {"n": 3, "s": "é"}
        assert either.predict("echo", inputs, signature="mixed", outputs=["half"]) == {"half": 1.5}
        assert either.predict("echo", 1, signature="add") == {"sum": 101}
        assert either.predict("echo", {"a": 1, "b": 2}, signature="add") == {"sum": 3}

    def test_sparse_and_ragged_tensors_go_as_their_parts(self, client):
        sparse = {"s/indices": [[0, 2]], "s/values": [5], "s/dense_shape": [1, 3]}
        ragged = {"r/values": [1, 2], "r/row_splits_0": [0, 0, 2]}
        outputs = client.predict("composite", sparse | ragged)
        assert {name: array.tolist() for name, array in outputs.items()} == {
            "dense": [[0, 0, 5]],
            "next/values": [2, 3],
            "next/row_splits_0": [0, 0, 2],
        }

    @pytest.mark.parametrize(
        "sent",
        [
            proto("float32", [3], float_val=[1, 2]),
            proto("int8", [2]),
            proto("string", [2], string_val=[b"a"]),
            proto("string", [2]),
            proto("float16", [2], half_val=[0x3C00]),
            proto("complex64", [2], scomplex_val=[1, 2]),
        ],
    )
    def test_a_shortened_tensor_is_filled_as_tensorflow_fills_it(self, stand_in, sent):
        stand_in.script["Predict"] = [lambda _: {"y": sent}]
        whole = type(tf.make_tensor_proto(0))(**sent)
        wanted = tf.io.parse_tensor(whole.SerializeToString(), whole.dtype).numpy()
        got = Client(stand_in.address).predict("times", [1])["y"]
        np.testing.assert_array_equal(got, wanted, strict=True)

    @pytest.mark.parametrize("dtype", ["float32", "string"])
    def test_a_damaged_tensor_is_an_error(self, stand_in, dtype):
        stand_in.script["Predict"] = [lambda _: {"y": proto(dtype, [2], tensor_content=b"abc")}]
        with pytest.raises(ServingError, match=f"damaged {dtype} tensor"):
            Client(stand_in.address).predict("times", [1])

    @pytest.mark.parametrize(
        ("model", "inputs", "options", "kind", "cause"),
        [
            ("absent", [1], {}, NotFound, "absent"),
            ("times", [1], {"version": 0}, NotFound, "0"),
            ("times", [1], {"label": "beta"}, InvalidInput, "beta"),
            ("times", [1], {"version": "stable"}, InvalidInput, "pass `label`"),
            ("times", [1], {"version": 1, "label": "stable"}, InvalidInput, "not both"),
            ("times", [1], {"signature": "other"}, InvalidInput, "no signature 'other', only"),
            ("times", [1], {"outputs": ["z"]}, InvalidInput, "'z'"),
            ("times", [1], {"verison": 1}, TypeError, "verison"),
            ("times", {"z": [1]}, {}, InvalidInput, r"missing \['x'\], unknown \['z'\]"),
            ("echo", [1], {"signature": "mixed"}, InvalidInput, "pass a dict"),
            ("digits", [1] * 64, {}, InvalidInput, "outer list"),
        ],
    )
    def test_a_bad_call_says_why(self, client, model, inputs, options, kind, cause):
        with pytest.raises(kind, match=cause):
            client.predict(model, inputs, **options)

    def test_an_error_has_its_code_and_request_id(self, client):
        with pytest.raises(NotFound) as caught:
            client.predict("absent", [1], headers={"X-Request-Id": "mine"})
        assert (caught.value.code, caught.value.request_id) == ("NOT_FOUND", "mine")

    def test_threads_share_a_client(self, client):
        with ThreadPoolExecutor(8) as threads:
            answers = threads.map(lambda x: client.predict("times", [x])["y"][0], range(64))
        assert list(answers) == list(range(0, 192, 3))


class TestCasts:
    @pytest.mark.parametrize(
        ("value", "dtype", "expected"),
        [
            ([1, True], "float32", [1, 1]),
            (np.float64([2, -0.0]), "int8", [2, 0]),
            (np.int64([0, 255]), "uint8", [0, 255]),
            ([2**53 + 1, 1.0], "int64", [2**53 + 1, 1]),
            ([2**64 - 1, 1], "uint64", [2**64 - 1, 1]),
            ([0, 1], "bool", [False, True]),
            (np.array([1, 2.5], object), "float32", [1, 2.5]),
            (np.array([1, 2], ">f4"), "float32", [1, 2]),
            (np.array([1.5], ml_dtypes.bfloat16), "float64", [1.5]),
            (tf.constant([1, 2]), "int64", [1, 2]),
            (2, "complex64", 2),
            ([[], []], "int32", [[], []]),
            ([], "string", []),
            (np.array([["é"], ["b"]]), "string", [["é".encode()], [b"b"]]),
            ([bytearray(b"ab"), "c\0"], "string", [b"ab", b"c\0"]),
        ],
        ids=str,
    )
    def test_what_fits_is_cast(self, client, value, dtype, expected):
        assert echo(client, value, dtype).tolist() == expected

    @pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
    def test_floats_are_rounded_as_tensorflow_rounds(self, client, dtype):
        ties = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11]
        values = np.append(np.random.default_rng(0).normal(size=200), ties)
        wanted = tf.cast(values, dtype).numpy().astype("float32")
        np.testing.assert_array_equal(echo(client, values, dtype), wanted)

    @pytest.mark.parametrize(
        ("value", "dtype", "cause"),
        [
            ([1.5], "int32", "1.5 is no whole number"),
            (np.float32([np.nan]), "int64", "nan is no whole number"),
            (np.int64([256]), "uint8", "256 is outside its range"),
            (np.float64([2**63]), "int64", "outside its range"),
            (-1, "uint64", "-1 is outside its range"),
            ([2**70], "int64", "outside its range"),
            ([2], "bool", "2 is outside its range"),
            ([1e39], "float32", "outside its range"),
            (np.float32([3.4e38]), "bfloat16", "outside its range"),
            ([2**24 + 1], "float32", "16777217 would be rounded"),
            (np.int64([2**63 - 1]), "float64", "would be rounded"),
            ([1j], "float32", "complex128 values"),
            (["1"], "float32", "it holds text"),
            (["1", 2**70], "int64", "it holds text"),
            ([1.0, None], "float32", "it holds None"),
            (np.ma.array([1.0, 2.0], mask=[0, 1]), "float32", "masked"),
            ([[1], [1, 2]], "float32", "inhomogeneous"),
            ([1], "string", "type int"),
            ([["a"], ["a", "b"]], "string", "rows differ in length"),
        ],
        ids=str,
    )
    def test_what_would_change_is_refused(self, client, value, dtype, cause):
        with pytest.raises(InvalidInput, match=f"'x' cannot be made a {dtype} tensor: .*{cause}"):
            echo(client, value, dtype)

    def test_without_metadata_inputs_keep_their_dtypes(self, stand_in):
        stand_in.script["GetModelMetadata"] = [refusing("UNIMPLEMENTED", "")] * 9
        client = Client(stand_in.address)
        assert echo(client, {"x": [0.5]}, "float32") == [0.5]
        assert echo(client, {"x": np.int8(3)}, "int8") == 3
        assert stand_in.count("GetModelMetadata") == 1
        with pytest.raises(InvalidInput, match="pass a dict"):
            echo(client, [0.5], "float32")


class TestVersions:
    @pytest.mark.parametrize(
        ("options", "version"),
        [({}, 3), ({"version": 1}, 1), ({"version": np.int64(2)}, 2), ({"label": "stable"}, 2)],
    )
    def test_a_version_or_a_label_can_be_named(self, client, options, version):
        outputs = client.predict("times", [10], **options)
        assert (outputs["y"], outputs.version) == ([10 * version], version)

    def test_status_and_metadata(self, either):
        assert either.status("times") == [
            VersionStatus(v, "AVAILABLE", "OK", "") for v in (3, 2, 1)
        ]
        assert either.metadata("times", version=2).version == 2
        signatures = either.metadata("echo").signatures
        assert signatures["dot"].inputs == {"x": TensorSpec("float32", (None, 2))}
        assert signatures["add"].inputs["b"] == TensorSpec("float32", None, has_default=True)

    def test_the_signature_is_fetched_once_and_again_after_a_rollout(self, stand_in):
        client = Client(stand_in.address)
        for version, dtype in ((1, "float32"), (2, "int64"), (3, "float64")):
            stand_in.latest["shifting"] = version
            assert [client.predict("shifting", [2])["y"].dtype for _ in range(3)] == [dtype] * 3
            assert stand_in.count("GetModelMetadata") == version

    def test_what_only_the_new_version_takes_is_not_refused(self, stand_in):
        client, stand_in.latest["shifting"] = Client(stand_in.address), 2
        client.predict("shifting", [1])
        stand_in.latest["shifting"] = 1
        assert client.predict("shifting", [0.25])["y"] == [0.5]

    def test_a_description_may_come_from_another_replica(self, stand_in):
        def reach(version):
            return lambda _: stand_in.latest.update(shifting=version)

        stand_in.script = {
            "GetModelMetadata": [reach(1), reach(1)],
            "Predict": [reach(2), reach(1)],
        }
        assert Client(stand_in.address).predict("shifting", [2]).version == 1

    def test_a_split_between_unlike_signatures_loses_no_request(self, client):
        answers = [client.predict("shifting", [2]) for _ in range(60)]
        assert all(answer["y"] == [4] for answer in answers)
        assert {answer.version for answer in answers} == {1, 2, 3}

    def test_a_routing_key_reaches_the_version_that_it_does_on_rest(self, server, client):
        for key in [*range(12), "a b/c%", b"bytes"]:
            header = {"X-Routing-Key": key if isinstance(key, bytes) else str(key)}
            reply = post(server, "shifting:predict", {"instances": [1]}, headers=header)
            outputs = client.predict("shifting", [1], routing_key=key)
            assert outputs.version == int(reply.headers["X-Model-Version"])
        assert len({client.predict("shifting", [1], routing_key="é\n").version for _ in "abc"}) == 1


class TestExamples:
    @pytest.mark.parametrize(
        ("value", "feature"),
        [
            (1.5, {"float_list": {"value": [1.5]}}),
            ([1, 2.5], {"float_list": {"value": [1, 2.5]}}),
            (np.float64([[1], [0.1]]), {"float_list": {"value": [1, 0.1]}}),
            ([True, -(2**63)], {"int64_list": {"value": [1, -(2**63)]}}),
            (np.uint8(7), {"int64_list": {"value": [7]}}),
            (["é", b"\0"], {"bytes_list": {"value": ["é".encode(), b"\0"]}}),
            (np.array(["a"], object), {"bytes_list": {"value": [b"a"]}}),
            (np.float32([]), {"float_list": {}}),
            ([], {}),
        ],
        ids=str,
    )
    def test_a_dict_becomes_tensorflows_example(self, value, feature):
        got = tf.train.Example.FromString(serialize_example({"f": value, "absent": None}))
        assert got == tf.train.Example(features={"feature": {"f": feature}})

    @pytest.mark.parametrize("value", [2**63, ["a", 1], {"nested": 1}, [1, None], 1e39], ids=str)
    def test_a_value_that_no_feature_holds_is_refused(self, value):
        with pytest.raises(InvalidInput, match="Feature 'f'"):
            serialize_example({"f": value})

    def test_dicts_messages_and_bytes_are_all_examples(self, either):
        message = tf.train.Example.FromString(serialize_example({"price": 5.0}))
        examples = [{"price": 2.0, "count": 3, "tax": 1.0}, message, message.SerializeToString()]
        assert either.predict("prices", examples, signature="gross")["outputs"].tolist() == [
            7,
            5,
            5,
        ]
        regression = either.regress("prices", examples, signature="gross", context={"tax": 0.5})
        assert (regression.values.tolist(), regression.version) == ([7, 5.5, 5.5], 1)
        classification = either.classify("prices", iter(examples[:1]))
        assert classification.labels == [["net", "gross"]]
        assert classification.scores.tolist() == [[6, 7]]

    @pytest.mark.parametrize(
        ("examples", "cause"),
        [
            ({"price": 1.0}, "wrap it in a list"),
            (["price"], "must be a dict of features"),
            ([b"\xff"], "must be a dict of features"),
            ([{"price": "free"}], "price"),
        ],
    )
    def test_bad_examples_say_why(self, client, examples, cause):
        with pytest.raises(InvalidInput, match=cause):
            client.classify("prices", examples)


@pytest.mark.usefixtures("short_pauses")
class TestRetries:
    def test_a_full_queue_is_tried_again(self, stand_in):
        stand_in.script["Predict"] = [refusing("UNAVAILABLE", QUEUE_FULL)] * 2
        assert Client(stand_in.address).predict("times", [1])["y"] == [3]
        assert stand_in.count("Predict") == 3

    @pytest.mark.parametrize(
        ("code", "message", "options", "attempts"),
        [
            ("UNAVAILABLE", QUEUE_FULL, {}, 5),
            ("UNAVAILABLE", QUEUE_FULL, {"retries": 0}, 1),
            ("UNAVAILABLE", "Model 'm' did not load: There is no room for 'm'", {}, 5),
            ("UNAVAILABLE", "upstream reset", {}, 1),
            ("UNAVAILABLE", "upstream reset", {"idempotent": True}, 5),
            ("INVALID_ARGUMENT", "an op refused", {"idempotent": True}, 1),
            ("INTERNAL", QUEUE_FULL, {"idempotent": True}, 1),
            ("DEADLINE_EXCEEDED", "late", {"idempotent": True}, 1),
        ],
    )
    def test_how_often_a_failure_is_sent(self, stand_in, code, message, options, attempts):
        stand_in.script["Predict"] = [refusing(code, message)] * 9
        with pytest.raises(ServingError, match=message) as caught:
            Client(stand_in.address, **options).predict("times", [1])
        assert (caught.value.code, stand_in.count("Predict")) == (code, attempts)

    def test_what_a_new_version_ran_and_rejected_is_not_sent_again(self, stand_in):
        client, stand_in.latest["growing"] = Client(stand_in.address), 1
        client.predict("growing", [1])
        stand_in.latest["growing"] = 2
        stand_in.script["Predict"] = [refusing("INVALID_ARGUMENT", "an op refused")]
        with pytest.raises(InvalidInput, match="an op refused"):
            client.predict("growing", [1])
        assert stand_in.count("Predict") == 2

    def test_a_rejected_request_keeps_its_own_error(self, stand_in):
        client = Client(stand_in.address)
        client.predict("times", [1])
        stand_in.script["Predict"] = [refusing("INVALID_ARGUMENT", "an op refused")]
        stand_in.script["GetModelMetadata"] = [refusing("NOT_FOUND", "gone since")]
        with pytest.raises(InvalidInput, match="an op refused"):
            client.predict("times", [1])

    def test_a_call_that_only_reads_is_always_tried_again(self, stand_in):
        stand_in.script["GetModelStatus"] = [refusing("UNAVAILABLE", "upstream reset")]
        assert len(Client(stand_in.address).status("times")) == 3

    def test_a_call_that_is_cut_off_is_not_sent_again(self, stand_in):
        def cut_off(context):
            ended = threading.Event()
            context.add_callback(ended.set)
            stand_in.server.stop(0)
            ended.wait(60)

        stand_in.script["Predict"] = [cut_off]
        with pytest.raises(Unavailable) as caught:
            Client(stand_in.address).predict("times", [1])
        assert caught.value.may_have_run  # a second attempt would have failed to connect

    def test_a_call_waits_for_a_server_that_restarts(self, models, monkeypatch):
        with standing_in(models) as first:
            client = Client(first.address, retries=1000)
            client.predict("times", [1])
        with pytest.raises(Unavailable) as caught:
            Client(first.address).status("times")
        assert not caught.value.may_have_run
        failed, translate = threading.Event(), calls.translated
        monkeypatch.setattr(calls, "translated", lambda error: failed.set() or translate(error))
        with ThreadPoolExecutor(1) as thread:
            answer = thread.submit(client.predict, "times", [1])
            assert failed.wait(60)
            with standing_in(models, first.port):
                assert answer.result()["y"] == [3]

    def test_the_timeout_covers_the_retries(self, stand_in):
        client = Client(stand_in.address, retries=10**6)
        client.predict("times", [1])
        stand_in.script["Predict"] = [refusing("UNAVAILABLE", QUEUE_FULL)] * 1000
        with pytest.raises((Unavailable, DeadlineExceeded)):
            client.predict("times", [1], timeout=0.05)
        assert stand_in.count("Predict") < 10

    def test_a_timeout_stops_the_run(self, server, client):
        with pytest.raises(DeadlineExceeded):
            client.predict("count", ENDLESS, timeout=0.2)
        eventually(lambda: in_flight(server) == 0)
        for forever in (None, sys.maxsize):
            assert client.predict("count", 3, timeout=forever) == {"reached": 3}


class TestAsyncio:
    def test_every_call_works_and_on_a_second_loop(self, server):
        client = AsyncClient(server.address)

        async def use():
            answers = await asyncio.gather(*(client.predict("times", [x]) for x in range(20)))
            assert [answer["y"][0] for answer in answers] == list(range(0, 60, 3))
            examples = [{"price": 2.0}]
            assert (await client.classify("prices", examples)).scores.tolist() == [[2, 2]]
            assert (await client.regress("prices", examples, signature="gross")).values == [2]
            assert (await client.metadata("times", label="stable")).version == 2
            assert len(await client.status("times")) == 3
            with pytest.raises(NotFound, match="absent") as caught:
                await client.predict("absent", [1])
            assert caught.value.request_id

        async def use_and_close():
            async with client:
                await use()

        asyncio.run(use())
        asyncio.run(use_and_close())

    def test_retries(self, stand_in, short_pauses):
        stand_in.script["Predict"] = [refusing("UNAVAILABLE", QUEUE_FULL)] * 2
        assert asyncio.run(AsyncClient(stand_in.address).predict("times", [1]))["y"] == [3]

    def test_cancelling_stops_the_run(self, server):
        async def cancel():
            async with AsyncClient(server.address, timeout=None) as client:
                await client.predict("count", 1)
                task = asyncio.create_task(client.predict("count", ENDLESS))
                await asyncio.to_thread(eventually, lambda: in_flight(server) == 1)
                task.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await task
                await asyncio.to_thread(eventually, lambda: in_flight(server) == 0)

        asyncio.run(cancel())


@pytest.fixture(scope="module")
def guarded(models, tmp_path_factory):
    """Demands a certificate and a key. A row waits for another, and fills the queue meanwhile."""
    folder = tmp_path_factory.mktemp("guarded")
    make_certificate(folder)
    cert, key = folder / "cert.pem", folder / "key.pem"
    batching = "max_batch_size { value: 3 } max_enqueued_batches { value: 1 }"
    batching += " batch_timeout_micros { value: 600000000 }"
    with serve(
        *("--model_name=times", f"--model_base_path={models / 'times'}"),
        *(f"--tls_cert_file={cert}", f"--tls_key_file={key}", f"--tls_client_ca_file={cert}"),
        f"--api_keys_file={write(folder / 'keys', 'k' * 32)}",
        *("--enable_batching", f"--batching_parameters_file={write(folder / 'b', batching)}"),
        wait=False,
    ) as running:
        eventually(lambda: "Ready" in running.log())
        yield running.address, cert, key


@pytest.mark.usefixtures("short_pauses")
class TestConnection:
    def test_certificates_and_a_key(self, guarded):
        address, cert, key = guarded
        tls = TLS(ca=cert, cert=cert.read_text(), key=key.read_bytes())
        for kind, run in ((Client, lambda result: result), (AsyncClient, asyncio.run)):
            client = kind(address, tls=tls, api_key="k" * 32 + "\r\n")
            assert run(client.predict("times", [1, 2, 3]))["y"].tolist() == [3, 6, 9]
        with pytest.raises(Unauthenticated):
            Client(address, tls=tls, api_key="wrong").predict("times", [1])

    def test_an_unfit_handshake_fails(self, guarded):
        address, cert, key = guarded
        misnamed = TLS(ca=cert, cert=cert, key=key, server_name="other")
        for tls in (False, TLS(cert=cert, key=key), TLS(ca=cert), misnamed):
            with pytest.raises(Unavailable):
                Client(address, tls=tls, api_key="k" * 32).status("times")

    def test_savedserves_full_queue_is_known_not_to_have_run(self, guarded):
        address, cert, key = guarded
        tls = TLS(ca=cert, cert=cert, key=key)

        async def overfill():
            async with AsyncClient(address, tls=tls, api_key="k" * 32) as client:
                await asyncio.gather(*(client.predict("times", [1, 2]) for _ in range(2)))

        with pytest.raises(Unavailable, match="queue is full") as caught:
            asyncio.run(overfill())
        assert not caught.value.may_have_run

    def test_headers_of_the_client_and_of_the_call_are_sent(self, stand_in):
        client = Client(stand_in.address, headers={"X-Team": "a", "x-both": "client"})
        client.predict("times", [1], headers={"X-Both": "call"})
        for _, sent in stand_in.calls:
            assert (sent["x-team"], sent["x-both"]) == ("a", "call")

    @pytest.mark.parametrize(
        ("make", "cause"),
        [
            (lambda: Client("http://127.0.0.1:8501"), "the gRPC port's"),
            (lambda: Client("127.0.0.1:8500", api_key="sec\nret"), "printable ASCII"),
            (lambda: Client("127.0.0.1:8500", tls=TLS(ca=b"secret")), "not in PEM format"),
            (lambda: TLS(cert="cert.pem"), "both"),
        ],
    )
    def test_bad_settings_are_refused_without_showing_secrets(self, make, cause):
        with pytest.raises(ValueError, match=cause) as caught:
            make()
        assert "sec" not in str(caught.value)


class TestDistribution:
    def test_the_docs_run_with_its_dependencies_alone(self, server):
        pages = [(ROOT / page).read_text() for page in ("client/README.md", "docs/client.md")]
        blocks = [
            block for page in pages for block in re.findall("```python\n(.*?)```", page, re.S)
        ]
        runnable = "\n".join(block for block in blocks if "tls=" not in block)
        program = ONLY_DEPENDENCIES + runnable.replace("localhost:8500", server.address)
        command = [sys.executable, "-c", program]
        done = subprocess.run(command, cwd=ROOT / "client", capture_output=True, text=True)
        lines = done.stdout.splitlines()
        assert (done.returncode, lines[:2], lines[-1:]) == (0, ["[1]", "[1] 2"], ["[6.]"]), done

    def test_its_schemas_are_the_servers(self):
        def files(folder):
            compiled = (ROOT / folder / "descriptors.binpb").read_bytes()
            return list(FileDescriptorSet.FromString(compiled).file)

        servers = files("app/protos")
        stale = [file.name for file in files("client/savedserve_client") if file not in servers]
        assert not stale, "run tools/build_protos.py"
