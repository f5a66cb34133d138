"""Prometheus, with the shipped config, scrapes a server that has had traffic and trouble."""

import json
import re
import shutil
import subprocess
from functools import partial

import pytest
import requests
import yaml

from tests.support.programs import CONFIG, free_ports, program, running
from tests.support.serving import DIGITS, eventually, serve

RULES = yaml.safe_load((CONFIG / "prometheus" / "alerts.yml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((CONFIG / "grafana" / "dashboard.json").read_text())
PANELS = {
    f"{panel['title']} {target['refId']}": (
        target["expr"].replace("$__rate_interval", "1m").replace("$model", "digits"),
        re.findall(r"{{(\w+)}}", target["legendFormat"]),
    )
    for panel in DASHBOARD["panels"]
    for target in panel["targets"]
}


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """Yields a function that calls its API."""
    program("prometheus")
    folder = tmp_path_factory.mktemp("prometheus")
    shutil.copytree(CONFIG / "prometheus", folder, dirs_exist_ok=True)
    shutil.copytree(DIGITS / "1", folder / "models" / "digits" / "1")
    with serve(f"--model_repository={folder / 'models'}") as server:
        (folder / "models" / "digits" / "2").mkdir()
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
            for pixels in ([0] * 64, "no image"):
                requests.post(f"{server.url}/v1/models/digits:predict", json={"inputs": [pixels]})
            both = "rate(savedserve_errors_total[1m]) > 0 and on () rate({}[1m]) > 0"
            return call("query", query=both.format("savedserve_request_seconds_count"))["result"]

        flag = f"--web.listen-address={address}"
        arguments = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", flag]
        with running("prometheus", *arguments, folder=folder, probe=f"http://{address}/-/ready"):
            eventually(has_rates)
            yield call


@pytest.mark.parametrize(("query", "legend"), PANELS.values(), ids=PANELS)
def test_each_panel_has_data(prometheus, query, legend):
    results = eventually(lambda: prometheus("query", query=query)["result"], seconds=20)
    assert all(result["value"][1] != "NaN" for result in results)
    assert all(label in result["metric"] for result in results for label in legend)


def test_the_dashboard_offers_the_models(prometheus):
    variable = DASHBOARD["templating"]["list"][1]["query"]
    series, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable).groups()
    assert prometheus(f"label/{label}/values", **{"match[]": series}) == ["digits"]


@pytest.mark.parametrize("query", [r["expr"] for r in RULES], ids=[r["alert"] for r in RULES])
def test_each_alert_names_series_and_labels_that_exist(prometheus, query):
    selectors = re.findall(r"\b(savedserve_\w+|up)\b({[^}]*})?", query)
    assert selectors
    for name, matchers in selectors:
        labels = re.findall(r"(\w+)=", matchers) + re.findall(r"by \((\w+)", query)
        present = ",".join(f'{label}!=""' for label in labels)
        found = partial(prometheus, "query", query=f"{name}{{{present}}}")
        eventually(lambda found=found: found()["result"], seconds=20)


def test_only_the_broken_version_raises_an_alert(prometheus):
    alerts = eventually(
        lambda: [a for a in prometheus("alerts")["alerts"] if a["state"] == "firing"]
    )
    raised = [(alert["labels"]["alertname"], alert["labels"]["model"]) for alert in alerts]
    assert raised == [("SavedserveLoadFailed", "digits")]


def test_the_other_alerts_fire_on_made_up_series(tmp_path):
    series = {
        'up{job="savedserve"}': "0x20",
        'savedserve_requests_in_flight{model="m"}': "0 0 stale",
        'savedserve_requests_total{model="m"}': "0+100x20",
        'savedserve_errors_total{model="m",code="INTERNAL"}': "0+2x20",
        'savedserve_errors_total{model="m",code="UNAVAILABLE"}': "0+2x20",
        'savedserve_queue_seconds_bucket{model="m",le="1"}': "0+90x20",
        'savedserve_queue_seconds_bucket{model="m",le="2.5"}': "0+100x20",
        'savedserve_queue_seconds_bucket{model="m",le="+Inf"}': "0+100x20",
    }
    firing = 'count(ALERTS{alertstate="firing"})'
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {"expr": firing, "eval_time": "20m", "exp_samples": [{"value": len(RULES) - 1}]}
        ],
    }
    rules = str(CONFIG / "prometheus" / "alerts.yml")
    (tmp_path / "case.yml").write_text(yaml.safe_dump({"rule_files": [rules], "tests": [case]}))
    subprocess.run([program("promtool"), "test", "rules", tmp_path / "case.yml"], check=True)
