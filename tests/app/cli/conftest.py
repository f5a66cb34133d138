"""Small exported models, and a way to run the real command."""

import os
import subprocess
import sys
from functools import cache

import pytest

from app import cli
from tests.support import command_models as models
from tests.support.serving import COMMAND, ROOT


@pytest.fixture(scope="session")
def base_path(tmp_path_factory):
    """Exports the model of that name in `models.py`, once."""
    folder = tmp_path_factory.mktemp("models")

    @cache
    def export(name):
        getattr(models, name)(folder / name / "1")
        return folder / name

    return export


@pytest.fixture(scope="session")
def savedserve():
    def run(*arguments, environment=None, **streams):
        return subprocess.run(
            [*COMMAND, *map(str, arguments)],
            cwd=ROOT,
            env=os.environ | (environment or {}),
            text=True,
            timeout=300,
            **({"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams),
        )

    return run


@pytest.fixture
def in_process(monkeypatch, capsys):
    """A command in this process, which has paid for its imports already."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["savedserve", *map(str, arguments)])
        with pytest.raises(SystemExit) as exited:
            cli.main()
        return subprocess.CompletedProcess(arguments, exited.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def without_tensorflow(tmp_path):
    """An environment in which importing TensorFlow fails, as it does without the extra."""
    (tmp_path / "tensorflow.py").write_text("raise ModuleNotFoundError('no tensorflow')")
    return {"PYTHONPATH": str(tmp_path)}
