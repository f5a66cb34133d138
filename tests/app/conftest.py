import pytest

from tests.support.clients import entry, get, model_config, write
from tests.support.served_models import MODELS, export
from tests.support.serving import DIGITS, eventually, serve

LABEL = 'version_labels { key: "stable" value: 2 }'


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for path, build in MODELS.items():
        export(root / path, build)
    return root


@pytest.fixture(scope="session")
def times(models):
    """The flags that serve `times` alone, at version 3."""
    return "--model_name=times", f"--model_base_path={models / 'times'}"


@pytest.fixture(scope="session")
def server(models, tmp_path_factory):
    """Every model, with default settings. No test may change it."""
    folder = tmp_path_factory.mktemp("config")
    config = model_config(
        entry("echo", models / "echo"),
        entry("prices", models / "prices", LABEL.replace("2", "1")),
        entry("times", models / "times", LABEL + " model_version_policy { all {} }"),
        entry("a/b+c é", models / "times"),
        entry("digits", DIGITS, LABEL),
    )
    with serve(
        f"--model_config_file={write(folder / 'models', config)}",
        f"--monitoring_config_file={write(folder / 'm', 'prometheus_config { enable: true }')}",
        "--allow_version_labels_for_unavailable_models",
    ) as running:
        eventually(lambda: get(running, "/v1/models/times").text.count("AVAILABLE") == 3)
        yield running


@pytest.fixture
def waiting(times, tmp_path):
    """Makes the flags under which a row of `times` waits in the queue for a second one."""

    def flags(seconds=600):
        parameters = (
            f"max_batch_size {{ value: 2 }} batch_timeout_micros {{ value: {seconds * 10**6} }}"
            " max_enqueued_batches { value: 1 }"
        )
        file = write(tmp_path / "batching", parameters)
        return *times, "--enable_batching", f"--batching_parameters_file={file}"

    return flags
