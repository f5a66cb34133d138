"""The status page and the API's page, in a real browser."""

import json
import re
import shutil
import subprocess
from itertools import pairwise
from types import SimpleNamespace
from urllib.parse import quote, urlencode

import pytest
import tensorflow as tf
from selenium.webdriver import Keys

from tests.support.browser import chromium
from tests.support.clients import answer, entry, get, model_config, post, refusal, write
from tests.support.programs import program
from tests.support.served_models import MODELS, export, signature, tf1
from tests.support.serving import eventually, serve

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=alert(1)>'$(id)&é"
USER, ADMIN = "user-0123456789abcdef", "admin-0123456789abcdef"
AS_USER, AS_ADMIN = ({"headers": {"X-API-Key": key}} for key in (USER, ADMIN))
DORMANT = 1000
SETTINGS = """
[models.ranker]
traffic = { 1 = 75, 2 = 25 }
shadow = 3
[models.guarded]
rollout = "guarded"
pinned = true
[models.broken]
pinned = true
"""


def marked_up():
    x, image = tf1.placeholder("string", [None]), tf1.placeholder("float32", [None, 40, 40, 3])
    return {
        MARKUP: signature({MARKUP: x}, {MARKUP: tf.strings.join([x, MARKUP])}),
        "image": signature({"image": image}, {"mean": tf.reduce_mean(image, [1, 2, 3])}),
    }


def gives_nan():
    x = tf1.placeholder("float32", [None])
    return {"serving_default": signature({"x": x}, {"y": tf.sqrt(-x)})}


@pytest.fixture(scope="module")
def site(models, tmp_path_factory):
    """Two processes, keys, a canary, a shadow, a broken model, and many that are dormant."""
    folder = tmp_path_factory.mktemp("site")
    export(folder / "marked/1", marked_up)
    export(folder / "nan", gives_nan)
    shutil.copytree(models / "times/1", folder / "guarded/1")
    (folder / "broken/1").mkdir(parents=True)
    (folder / "broken/1/saved_model.pbtxt").write_text(MARKUP)
    label = 'version_labels { key: "%s" value: %d }'
    config = model_config(
        entry("ranker", models / "times", label % ("stable", 1) + label % (MARKUP, 2)),
        entry(MARKUP, folder / "marked"),
        *(entry(name, folder / name) for name in ("guarded", "broken")),
        *(entry(f"tenant-{i:03}", models / "count") for i in range(DORMANT)),
    )
    files = {"model_config": config, "settings": SETTINGS, "api_keys": USER, "admin_keys": ADMIN}
    with serve(
        *(f"--{name}_file={write(folder / name, text)}" for name, text in files.items()),
        *("--processes=2", "--load_on_demand", "--max_model_memory_bytes=1000000000"),
        *("--allow_version_labels_for_unavailable_models", "--ready_needs_all_models=false"),
        "--model_config_file_poll_wait_seconds=1",
    ) as server:
        for version in (1, 2, 3):
            eventually(lambda v=version: post(server, f"ranker/versions/{v}:predict", **AS_USER).ok)
        eventually(lambda: post(server, "guarded:predict", **AS_USER).ok)
        yield SimpleNamespace(url=server.url, folder=folder, config=config)


@pytest.fixture(scope="module")
def started_browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def browser(started_browser):
    yield started_browser
    assert started_browser.faults() == []


@pytest.fixture
def visit(browser, site):
    """Opens a page of the site, in a tab that has a key."""

    def visit(path="/ui", model=None, key=USER, **size):
        browser.open(f"{site.url}/ui/static/icon.svg")
        browser.run("sessionStorage.clear()")
        if key:
            browser.run("sessionStorage.setItem('savedserve-key', arguments[0])", key)
        browser.open(site.url + path + (f"#{urlencode({'model': model})}" if model else ""), **size)

    return visit


def send(browser, within="main"):
    """The status and the JSON of the form's answer."""
    browser.find(f"{within} button.primary").click()
    status = browser.find(f"{within} .exchange .badge").text
    return int(status), json.loads(browser.texts(f"{within} .answer")[0])


def run_command(browser, within="main"):
    program("curl")
    browser.find(f"{within} .command", "curl")
    command = f"KEY={USER}\n{browser.texts(f'{within} .command')[0]}"
    done = subprocess.run(["sh", "-c", command], capture_output=True, check=True, timeout=60)
    return json.loads(done.stdout)


def retype(field, text):
    field.clear()
    field.send_keys(text)


def test_only_the_files_need_no_key(site):
    for path in ("/ui", "/ui/", "/docs", "/docs/", "/ui/static/status.js"):
        response = get(site, path)
        assert response.status_code == 200
        assert "default-src 'none'" in response.headers["content-security-policy"]
    for path in ("status", "signatures", "example"):
        refusal(get(site, f"/ui/data/{path}?model=ranker&version=1"), 401)
    for path in ("/v1/models", "/openapi.json"):
        refusal(get(site, path), 401)
    refusal(post(site, "/ui/data/serialised"), 401)
    assert get(site, "/ui/static/absent.js").status_code == 404


def test_all_of_it_by_keyboard_from_the_key_to_an_answer(browser, visit):
    def tab_to(selector):
        for _ in range(40):
            if browser.run("return document.activeElement.matches(arguments[0])", selector):
                return
            browser.press(Keys.TAB)
        pytest.fail(f"Tab does not reach {selector}")

    visit(key=None)
    browser.find("dialog", "needs a key")
    browser.press("wrong", Keys.ENTER)
    browser.find("dialog", "not valid")
    browser.press(USER, Keys.ENTER)
    browser.find("tbody tr", "ranker")
    tab_to("a[href='#model=ranker']")
    browser.press(Keys.ENTER)
    browser.find("textarea")
    tab_to("select")
    browser.press("v2")
    tab_to("textarea")
    browser.press(Keys.CONTROL, "a", Keys.NULL, "[21]", Keys.CONTROL, Keys.ENTER)
    assert json.loads(browser.find(".answer", "outputs").text) == {"outputs": [42]}
    assert USER not in browser.driver.page_source + browser.driver.current_url
    browser.find("#forget-key").send_keys(Keys.ENTER)
    browser.find("dialog", "needs a key")


def test_a_canary_and_a_shadow_under_traffic(browser, visit, site):
    visit(model="ranker")
    browser.find("tr", "v1", "available", "stable", "75%", "CPU", "B")
    browser.find("tr", "v2", MARKUP, "25%")
    browser.find("tr", "v3", "shadow")
    retype(typed := browser.find("textarea"), "[5]")
    # Each has a connection of its own, so both processes get some. Only zeros are answered alike.
    for value in [0] * 12 + [1] * 8:
        answer(post(site, "ranker:predict", {"instances": [value] * 4}, **AS_USER))

    def agrees_with_the_metrics():
        pattern = r'savedserve_shadow_requests_total{.*outcome="(\w+)".*} (\d+)'
        counted = dict(re.findall(pattern, get(site, "/metrics", **AS_USER).text))
        shown = pairwise(browser.texts(".bars :is(dt, .number)"))
        return sum(map(int, counted.values())) >= 20 and counted.items() <= set(shown)

    eventually(agrees_with_the_metrics)
    eventually(lambda: len(browser.all(".chart:has(path.line)")) == 3)
    batch = browser.all(".chart svg")[2].get_attribute("aria-label")
    assert batch.endswith("at most 4")
    # The refreshes have left the form alone.
    assert browser.driver.switch_to.active_element == typed
    assert typed.get_attribute("value") == "[5]"


def test_faults_show_as_they_come_and_go(browser, visit, site):
    visit()
    row = browser.find("tbody tr", "broken", "failed", "saved_model.pbtxt")
    assert row == browser.all("tbody tr")[0]
    (site.folder / "nan").rename(site.folder / "guarded/2")
    write(site.folder / "settings", f'{SETTINGS}"{MARKUP}" = 1')
    write(site.folder / "model_config", site.config + "}")
    try:
        browser.find(".notice", "settings file", "<img src=x onerror=alert(1)>")
        browser.find(".notice", "model config was refused")
        browser.find("tr", "guarded", "held back", "NaN")
        assert str(site.folder) not in browser.driver.page_source
        assert str(site.folder / "settings") in get(site, "/ui/data/status", **AS_ADMIN).text
        assert not browser.all("main img")
    finally:
        write(site.folder / "settings", SETTINGS)
        write(site.folder / "model_config", site.config)
    eventually(lambda: not browser.all(".notice"))


def test_names_are_text_on_the_page_and_in_the_shell(browser, visit):
    visit()
    browser.find("tbody a", MARKUP).click()
    browser.find("h1", MARKUP)
    browser.find("button", "Load it now").click()
    browser.find("summary", MARKUP)
    retype(browser.find("textarea"), json.dumps([MARKUP]))
    assert send(browser) == (200, {"outputs": [MARKUP * 2]})
    assert run_command(browser) == {"outputs": [MARKUP * 2]}
    assert not browser.all("main img")

    browser.find("summary", "image").click()
    image = "details:nth-child(2)"
    retype(browser.find(f"{image} .filling label:last-child input"), "0.5")
    assert send(browser, image) == (200, {"outputs": [0.5]})
    assert run_command(browser, image) == {"outputs": [0.5]}

    visit("/docs")
    browser.find("h2", MARKUP)
    browser.find("summary", f"/v1/models/{quote(MARKUP, safe='')}:predict").click()
    browser.find(".schema code", MARKUP)
    assert not browser.all("main img")


def test_dormant_models_are_listed_and_stay_dormant(browser, visit, site):
    visit()
    browser.find(".pager", f"of {DORMANT + 4:,}")
    browser.find("button", "Next").click()
    browser.find(".pager", "51–100")  # noqa: RUF001
    browser.find("input[type=search]").send_keys("tenant-999")
    browser.find("tbody tr:only-child", "tenant-999", "dormant")
    browser.find("tbody a").click()
    browser.find("button", "Load it now")
    assert len(answer(get(site, "/v1/models", **AS_USER))["models"]) == DORMANT + 4
    assert "tenant" not in get(site, "/openapi.json", **AS_USER).text
    refusal(get(site, "/ui/data/example?model=tenant-999&version=1", **AS_USER), 404)
    models = answer(get(site, "/ui/data/status", **AS_USER))["models"]
    states = [v["state"] for m in models if "tenant" in m["name"] for v in m["versions"]]
    assert states == ["dormant"] * DORMANT


@pytest.mark.parametrize(
    ("path", "model", "last"),
    [("/ui", None, "tbody"), ("/ui", "ranker", ".command"), ("/docs", None, "summary")],
)
def test_a_narrow_screen_and_no_outside_request(browser, visit, site, path, model, last):
    visit(path, model, width=320)
    browser.find(last)
    page = browser.find("html")
    assert page.get_property("scrollWidth") <= page.get_property("clientWidth") <= 320
    fetched = browser.run("return performance.getEntriesByType('resource').map((e) => e.name)")
    assert {url[: len(site.url) + 1] for url in fetched} == {f"{site.url}/"}


@pytest.mark.parametrize("model", ["echo", "prices"])
def test_every_signature_has_a_working_example(browser, server, model):
    browser.open(f"{server.url}/ui#model={model}")
    browser.find("summary")
    with tf.Graph().as_default():
        names = MODELS[f"{model}/1"]().keys()
    assert sorted(browser.texts("summary code")) == sorted(names)
    browser.run("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    eventually(lambda: len(browser.all("form")) == len(names))
    browser.run("document.querySelectorAll('form').forEach((each) => each.requestSubmit())")
    eventually(lambda: len(browser.all("form .badge")) == len(names))
    assert set(browser.texts("form .badge")) == {"200"}, browser.texts(".answer")
    assert browser.texts(".notice") == []


def test_a_form_keeps_long_integers_and_shows_errors(browser, server, tmp_path):
    browser.open(f"{server.url}/ui#model=echo")
    browser.find("summary", "serving_default")
    retype(browser.find("textarea"), '["one"]')
    error = refusal(post(server, "echo:predict", {"inputs": {"x": ["one"]}}))
    assert send(browser) == (400, {"error": error})

    names = browser.texts("summary code")
    for name, content, expected in [
        ("int64", b"\xef\xbb\xbf[9007199254740993]\r\n", [2**53 + 1]),
        ("string", b"\xff\x00", [{"b64": "/wA="}]),
    ]:
        panel = f"details:nth-child({names.index(name) + 1})"
        browser.find(f"{panel} summary").click()
        browser.find(f"{panel} textarea")
        (file := tmp_path / name).write_bytes(content)
        browser.all(f"{panel} input[type=file]")[0].send_keys(str(file))
        browser.find(f"{panel} .note", name)
        assert send(browser, panel) == (200, {"outputs": expected})


def test_the_api_page_calls_a_route(browser, server):
    browser.open(f"{server.url}/docs")
    browser.find("input[type=search]").send_keys("/v1/models/{name}:predict")
    browser.find("details:only-of-type summary", "{name}:predict").click()
    status, reply = send(browser)
    assert status == 200
    assert reply == run_command(browser)
    assert len(reply["predictions"][0]["probabilities"]) == 10


def test_it_says_when_the_server_is_out_of_reach(browser, server):
    browser.open(f"{server.url}/ui")
    browser.find("#health", "Ready")
    browser.driver.set_network_conditions(offline=True, latency=0, throughput=0)
    try:
        browser.find(".notice", "does not answer")
        browser.find("tr", "digits")
    finally:
        browser.driver.delete_network_conditions()
    browser.find("#health", "Ready")
