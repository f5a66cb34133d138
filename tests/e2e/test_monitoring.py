"""Prometheus, with the shipped config, scrapes a server that has had traffic and trouble."""

import json
import re
import shutil
import subprocess
from functools import partial

import pytest
import requests
import tensorflow as tf
import yaml

from tests.support.clients import answer, metric, post, write
from tests.support.heavy_model import ROOM_FOR_ONE, heavy
from tests.support.programs import CONFIG, free_ports, program, running
from tests.support.served_models import export, signature
from tests.support.serving import DIGITS, eventually, serve

RULES = yaml.safe_load((CONFIG / "prometheus" / "alerts.yml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((CONFIG / "grafana" / "dashboard.json").read_text())
PANELS = {
    f"{panel['title']} {target['refId']}": (
        target["expr"].replace("$__rate_interval", "1m").replace("$model", ".*"),
        re.findall(r"{{(\w+)}}", target["legendFormat"]),
    )
    for panel in DASHBOARD["panels"]
    for target in panel["targets"]
}
SETTINGS = """
[models.digits]
pinned = true
traffic = { 1 = 90, 2 = 10 }
shadow = 3
rollout = "guarded"
"""
IMAGE = {"inputs": [[0] * 64]}


def not_a_number():
    pixels = tf.compat.v1.placeholder("float32", [None, 64])
    outputs = {"probabilities": tf.sqrt(pixels[:, :10] - 1), "digit": tf.argmax(pixels, 1)}
    return {"serving_default": signature({"pixels": pixels}, outputs)}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It has a split and a shadow, has evicted a model, and has refused two versions."""
    program("prometheus")
    folder = tmp_path_factory.mktemp("monitored")
    models = folder / "models"
    for version in "123":
        shutil.copytree(DIGITS / "1", models / "digits" / version)
    export(models / "a" / "1", heavy)
    (models / "b").symlink_to(models / "a")
    with serve(
        f"--model_repository={models}",
        f"--settings_file={write(folder / 'settings.toml', SETTINGS)}",
        f"--max_model_memory_bytes={ROOM_FOR_ONE}",
        "--load_on_demand",
        "--file_system_poll_wait_seconds=0.1",
    ) as server:
        eventually(lambda: metric(server, "savedserve_model_bytes", model="digits", version="3"))
        for model in "ab":
            answer(post(server, f"{model}:predict"))
        answer(post(server, "digits:predict", IMAGE))
        export(folder / "draft", not_a_number)
        (folder / "draft").rename(models / "digits" / "4")
        eventually(lambda: metric(server, "savedserve_held_back_total"))
        (models / "digits" / "5").mkdir()
        yield server


@pytest.fixture(scope="module")
def prometheus(server, tmp_path_factory):
    """Yields a function that calls its API."""
    folder = tmp_path_factory.mktemp("prometheus")
    shutil.copytree(CONFIG / "prometheus", folder, dirs_exist_ok=True)
    config = yaml.safe_load((folder / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    (job,) = config["scrape_configs"]
    job["static_configs"] = [{"targets": [f"127.0.0.1:{server.rest_port}"]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_ports(1)[0]}"

    def call(path, **parameters):
        reply = requests.get(f"http://{address}/api/v1/{path}", parameters)
        assert reply.ok, reply.text
        return reply.json()["data"]

    def has_rates():
        for body in (IMAGE, {"inputs": ["no image"]}):
            post(server, "digits:predict", body)
        counts = "request_seconds_count", "shadow_seconds_count", "event_loop_lag_seconds_count"
        rates = [f"rate(savedserve_{name}[1m]) > 0" for name in ("errors_total", *counts)]
        return call("query", query=" and on () ".join(rates))["result"]

    flag = f"--web.listen-address={address}"
    arguments = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", flag]
    with running("prometheus", *arguments, folder=folder, probe=f"http://{address}/-/ready"):
        eventually(has_rates)
        yield call


@pytest.mark.parametrize(("query", "legend"), PANELS.values(), ids=PANELS)
def test_each_panel_has_data(prometheus, query, legend):
    # An idle model or version has no quantile, and the comparison drops its NaN.
    results = eventually(lambda: prometheus("query", query=f"({query}) >= 0")["result"], seconds=20)
    assert all(label in result["metric"] for result in results for label in legend)


def test_the_dashboard_offers_the_models(prometheus):
    variable = DASHBOARD["templating"]["list"][1]["query"]
    series, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable).groups()
    assert prometheus(f"label/{label}/values", **{"match[]": series}) == ["a", "b", "digits"]


@pytest.mark.parametrize("query", [r["expr"] for r in RULES], ids=[r["alert"] for r in RULES])
def test_each_alert_names_series_and_labels_that_exist(prometheus, query):
    selectors = re.findall(r"\b(savedserve_\w+|up)\b({[^}]*})?", query)
    assert selectors
    for name, matchers in selectors:
        labels = re.findall(r"(\w+)!?=", matchers) + re.findall(r"by \((\w+)", query)
        present = ",".join(f'{label}!=""' for label in labels)
        found = partial(prometheus, "query", query=f"{name}{{{present}}}")
        eventually(lambda found=found: found()["result"], seconds=20)


def test_only_the_refused_versions_raise_alerts(prometheus):
    def raised():
        firing = [a["labels"] for a in prometheus("alerts")["alerts"] if a["state"] == "firing"]
        return len(firing) > 1 and sorted((each["alertname"], each["model"]) for each in firing)

    expected = [("SavedserveHeldBack", "digits"), ("SavedserveLoadFailed", "digits")]
    assert eventually(raised) == expected


def histogram(name, bound, above):
    """Of every 100 values, `above` are over the bound."""
    counts = {bound: 100 - above, 100: 100, "+Inf": 100}
    return {f'{name}_bucket{{le="{le}"}}': f"0+{count}x20" for le, count in counts.items()}


def errors(code, count):
    return {"requests_total": "0+100x20", f'errors_total{{code="{code}"}}': f"0+{count}x20"}


def canary(failures_of_old):
    return {
        'traffic_share{version="2"}': "0.05x20",
        'requests_total{version="1"}': "0+950x20",
        'requests_total{version="2"}': "0+50x20",
        'errors_total{version="1",code="INVALID_ARGUMENT"}': f"0+{failures_of_old}x20",
        'errors_total{version="2",code="INVALID_ARGUMENT"}': "0+5x20",
    }


def split(*shares):
    series = {f'model_available{{instance="{i}"}}': "1x20" for i in range(len(shares))}
    return series | {
        f'traffic_share{{instance="{i}"}}': f"{share}x20" for i, share in enumerate(shares) if share
    }


def shadow(**counts):
    return {f'shadow_requests_total{{outcome="{k}"}}': f"0+{v}x20" for k, v in counts.items()}


# The series, a minute apart, under which each alert fires, and some under which none does.
CASES = {
    "Down": ({'up{job="savedserve"}': "0x20"}, {'up{job="savedserve"}': "1x20"}),
    "LoadFailed": (
        {'loads_total{outcome="failure"}': "_x10 1x10"},
        {'loads_total{outcome="failure"}': "1x20"},
    ),
    "ModelGone": (
        {"model_available": "1 1 stale"},
        {"model_available": "1x20", "requests_in_flight": "0 0 stale"},  # evicted
    ),
    "Errors": (errors("INTERNAL", 2), errors("INVALID_ARGUMENT", 50)),
    "Overloaded": (errors("UNAVAILABLE", 2), errors("UNAVAILABLE", 0.5)),
    "Queueing": (histogram("queue_seconds", 1, 10), histogram("queue_seconds", 1, 0)),
    "LoopLags": (
        histogram("event_loop_lag_seconds", 0.05, 20),
        histogram("event_loop_lag_seconds", 0.05, 5),
    ),
    "ConfigRefused": ({"config_refused": "1x20"}, {"config_refused": "1x10 0x10"}),
    "HeldBack": ({"held_back_total": "1x10 2x10"}, {"held_back_total": "1x20"}),
    "CanaryErrors": (canary(0), canary(95)),
    "SplitsDiffer": (split(0.05, 0.05, 0), split(0.05, 0.05, 0.05)),
    "ShadowFails": (shadow(error=1, same=9, skipped=990), shadow(error=1, same=999)),
    "ShadowDiffers": (shadow(different=1, same=9), shadow(same=1, skipped=9)),
    "Thrashing": ({"evictions_total": "0+2x20"}, {"evictions_total": "0+0.5x20"}),
    "ModelTooLarge": (
        {"model_bytes": "60x20", "memory_budget_bytes": "100x20"},
        {"model_bytes": "40x20", "memory_budget_bytes": "100x20"},
    ),
}


def test_each_alert_fires_on_its_own_made_up_series_alone(tmp_path):
    def case(series, *alerts):
        named = {k if k.startswith("up") else f"savedserve_{k}": v for k, v in series.items()}
        firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
        samples = [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts]
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in named.items()],
            "promql_expr_test": [{"expr": firing, "eval_time": "20m", "exp_samples": samples}],
        }

    cases = []
    for name in (rule["alert"] for rule in RULES):
        bad, good = CASES[name.removeprefix("Savedserve")]
        cases += [case(bad, name), case(good)]
    rules = str(CONFIG / "prometheus" / "alerts.yml")
    (tmp_path / "case.yml").write_text(yaml.safe_dump({"rule_files": [rules], "tests": cases}))
    subprocess.run([program("promtool"), "test", "rules", tmp_path / "case.yml"], check=True)
