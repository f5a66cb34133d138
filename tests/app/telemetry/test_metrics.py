"""What a scrape holds for versions that are idle, in use and evicted, with several processes."""

import re
import signal
import subprocess
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.clients import answer, get, metric, post, write
from tests.support.heavy_model import ROOM_FOR_ONE, WEIGHT_BYTES, heavy
from tests.support.programs import program
from tests.support.served_models import export
from tests.support.serving import ROOT, eventually, serve

CALLS = 30  # each on a new connection, so that all but surely both processes get some
LAG = "savedserve_event_loop_lag_seconds"


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return write(tmp_path_factory.mktemp("metrics") / "settings.toml", "")


@pytest.fixture(scope="module")
def server(settings):
    """It has room for one of its models."""
    models = settings.parent / "models"
    export(models / "a" / "1", heavy)
    for name in ("b", "c", "unused"):
        (models / name).symlink_to(models / "a")
    with serve(
        f"--model_repository={models}",
        f"--settings_file={settings}",
        f"--max_model_memory_bytes={ROOM_FOR_ONE}",
        "--load_on_demand",
        "--processes=2",
    ) as running:
        yield running


def ask(server, model, times=1):
    for _ in range(times):
        answer(post(server, f"{model}:predict"))


def series(server, model):
    families = text_string_to_metric_families(get(server, "/metrics").text)
    return [s for family in families for s in family.samples if s.labels.get("model") == model]


def test_a_model_that_was_never_asked_has_one_series(server):
    assert [each.name for each in series(server, "unused")] == ["savedserve_model_available"]


def test_an_eviction_is_counted_and_drops_the_histograms_everywhere(server):
    ask(server, "a", CALLS)
    assert metric(server, "savedserve_request_seconds_count", model="a") == CALLS
    assert 1 <= metric(server, "savedserve_model_bytes", model="a") / WEIGHT_BYTES < 1.5
    ask(server, "b")
    eventually(lambda: metric(server, "savedserve_evictions_total", model="a"))
    assert sorted((s.name.removeprefix("savedserve_"), s.value) for s in series(server, "a")) == [
        ("evictions_total", 1),
        ("loads_total", 1),
        ("model_available", 1),
        ("requests_total", CALLS),
    ]
    ask(server, "a", CALLS)
    for name in ("request_seconds_count", "queue_seconds_count", "batch_size_sum"):
        assert metric(server, f"savedserve_{name}", model="a") == CALLS
    assert metric(server, "savedserve_requests_total", model="a") == 2 * CALLS


def test_buckets_resolve_a_millisecond(server):
    ask(server, "c")
    for name in ("request", "queue", "compute"):
        buckets = [s for s in series(server, "c") if s.name == f"savedserve_{name}_seconds_bucket"]
        bounds = [float(each.labels["le"]) for each in buckets]
        assert bounds[0] <= 1e-4 and sum(5e-4 <= bound <= 5e-3 for bound in bounds) >= 8


def test_a_stalled_event_loop_shows_as_lag(server):
    def stalls():
        return metric(server, f"{LAG}_count") - metric(server, f"{LAG}_bucket", le="0.1")

    before = stalls()
    server.process.send_signal(signal.SIGSTOP)
    time.sleep(1.2)  # an idle loop is looked at once a second
    server.process.send_signal(signal.SIGCONT)
    eventually(lambda: stalls() > before)


def test_a_refused_edit_shows_until_it_is_mended(server, settings):
    def refused():
        return metric(server, "savedserve_config_refused", file="settings_file")

    assert not refused()
    write(settings, "[models")
    eventually(refused)
    write(settings, "")
    eventually(lambda: not refused())
    assert metric(server, "savedserve_config_refusals_total", file="settings_file") == 1


def test_prometheus_finds_no_fault_in_a_scrape(server):
    ask(server, "c")
    scrape = get(server, "/metrics").content
    subprocess.run([program("promtool"), "check", "metrics"], input=scrape, check=True)


def test_the_docs_name_every_metric(server):
    docs = "".join((ROOT / "docs" / name).read_text() for name in ("monitoring.md", "gpu.md"))
    names = re.findall(r"# TYPE savedserve_(\w+)", get(server, "/metrics").text)
    assert names and [name for name in names if f"{name}`" not in docs] == []
