"""Classify, regress and MultiInference."""

import pytest
from tensorflow_serving.apis import classification_pb2, inference_pb2, regression_pb2

from tests.support.clients import answer, fails, post, prediction, refusal
from tests.support.served_models import CLASSIFY, REGRESS

case = pytest.param


def call(server, verb, signature, examples, **more):
    body = {"signature_name": signature, "examples": examples, **more}
    return post(server, f"prices:{verb}", body)


def floats(**values):
    return {"features": {"feature": {k: {"float_list": {"value": [v]}} for k, v in values.items()}}}


@pytest.mark.parametrize(
    ("signature", "expected"),
    [
        ("", [["b", 2.5], ["a", 2.75]]),
        ("classes", [["b", 0.0], ["a", 0.0]]),
        ("scores", [["", 2.5], ["", 2.75]]),
    ],
)
def test_classify_keeps_the_order_and_fills_what_is_absent(server, signature, expected):
    example = {"price": 2.5, "tax": [0.25], "labels": ["b", {"b64": "YQ=="}]}
    assert answer(call(server, "classify", signature, [example])) == {"results": [expected]}


@pytest.mark.parametrize("signature", ["gross", "column"])
def test_an_example_overrules_the_context(server, signature):
    examples = [{"price": 1.5}, {"price": 1.5, "count": True}, {"price": 0.1, "count": 1}]
    response = call(server, "regress", signature, examples, context={"count": 4, "unused": []})
    assert answer(response) == {"results": [6.0, 1.5, 0.1]}


def test_integers_do_for_float_features(server):
    examples = [{"price": 2, "count": 3}, {"price": 0.5, "count": 2}]
    for _ in range(2):  # the second time, the features are known
        response = call(server, "regress", "gross", examples, context={"tax": 10})
        assert answer(response) == {"results": [16.0, 11.0]}


def test_a_rejected_integer_feature_stays_an_integer(server):
    bad, good = {"price": 1.0, "count": [1, 2]}, {"price": 1.0, "count": 2}
    assert "'count'" in refusal(call(server, "regress", "gross", [bad]))
    assert answer(call(server, "regress", "gross", [good])) == {"results": [2.0]}


@pytest.mark.parametrize(
    ("signature", "examples", "mention"),
    [
        case("gross", [{"price": None}], "'price'", id="null"),
        case("gross", [{"price": [[1.0]]}], "'price'", id="nested list"),
        case("gross", [{"price": {"a": 1}}], "'price'", id="object"),
        case("gross", [{"price": [1.0, "a"]}], "'price'", id="number and string"),
        case("gross", [{"price": "1.0"}], "'price'", id="string for a float"),
        case("gross", [{"price": 1.0, "count": 1.5}], "'count'", id="float for an integer"),
        case("gross", [{"price": 1.0, "count": 2**63}], "'count'", id="beyond int64"),
        case("gross", [{"\ud800": 1.0}], "Feature", id="name is no Unicode"),
        case("gross", [1.0], "object", id="example is no object"),
        case("gross", {"price": 1.0}, "list", id="examples is no list"),
        case("wide", [{"price": 1.0}], "shape [1, 2]", id="two values an example"),
        case("misnamed", [{"price": 1.0}], "'inputs'", id="input has another key"),
    ],
)
def test_bad_regress(server, signature, examples, mention):
    assert mention in refusal(call(server, "regress", signature, examples))


def test_grpc_classify_and_regress(server):
    given = {"examples": [floats(price=1), floats(price=2, tax=0)], "context": floats(tax=5)}
    data, stub = {"example_list_with_context": given}, prediction(server)
    classified = stub.Classify(
        classification_pb2.ClassificationRequest(model_spec={"name": "prices"}, input=data)
    )
    rows = [[(c.label, c.score) for c in r.classes] for r in classified.result.classifications]
    assert rows == [[("net", 1), ("gross", 6)], [("net", 2), ("gross", 2)]]
    spec = {"name": "prices", "signature_name": "gross"}
    regressed = stub.Regress(regression_pb2.RegressionRequest(model_spec=spec, input=data))
    assert [each.value for each in regressed.result.regressions] == [6, 2]
    assert (regressed.model_spec.signature_name, regressed.model_spec.version.value) == ("gross", 1)


def multi(server, *tasks):
    request = inference_pb2.MultiInferenceRequest(
        tasks=[
            {"model_spec": {"name": model, "signature_name": signature}, "method_name": method}
            for model, signature, method in tasks
        ],
        input={"example_list": {"examples": [floats(price=3)]}},
    )
    return prediction(server).MultiInference(request).results


def test_multi_inference(server):
    first, second = multi(server, ("prices", "gross", REGRESS), ("prices", "", CLASSIFY))
    assert first.regression_result.regressions[0].value == 3
    assert second.model_spec.signature_name == "serving_default"
    assert second.classification_result.classifications[0].classes[1].label == "gross"


@pytest.mark.parametrize(
    ("tasks", "code"),
    [
        case([], "INVALID_ARGUMENT", id="no task"),
        case([("prices", "", CLASSIFY), ("echo", "gross", REGRESS)], "INVALID_ARGUMENT", id="two"),
        case(
            [("prices", "", CLASSIFY), ("prices", "serving_default", CLASSIFY)],
            "INVALID_ARGUMENT",
            id="the default twice",
        ),
        case([("prices", "absent", CLASSIFY)], "INVALID_ARGUMENT", id="unknown signature"),
        case([("prices", "", "")], "UNIMPLEMENTED", id="no method"),
        case([("absent", "", CLASSIFY)], "NOT_FOUND", id="unknown model"),
    ],
)
def test_bad_multi_inference(server, tasks, code):
    with fails(code):
        multi(server, *tasks)
