"""A load that dies takes only its own version."""

import signal

import psutil
import pytest

from tests.support.served_models import export_endless
from tests.support.serving import DIGITS, eventually, serve
from tests.support.traffic import ask_rest, fails, publish, serving


def loaders(server):
    nurseries = psutil.Process(server.process.pid).children()
    return [loader for nursery in nurseries for loader in nursery.children()]


@pytest.mark.parametrize(
    ("death", "cause"), [(signal.SIGSEGV, "crashed with SIGSEGV"), (signal.SIGKILL, "of memory")]
)
def test_the_server_outlives_a_load(tmp_path, death, cause):
    export_endless(tmp_path / "endless")
    publish(DIGITS / "1", (base := tmp_path / "digits") / "1")
    flags = "--file_system_poll_wait_seconds=0.1", "--max_num_load_retries=0"
    with serve("--model_name=digits", f"--model_base_path={base}", *flags) as server:
        eventually(lambda: not psutil.Process(server.process.pid).children())
        publish(tmp_path / "endless", base / "2")
        (loader,) = eventually(lambda: loaders(server))
        assert ask_rest(server.url) == 1
        loader.send_signal(death)
        fails(server, 2, cause)
        assert ask_rest(server.url) == 1
        publish(DIGITS / "2", base / "3")
        eventually(lambda: serving(server) == {3})
        assert ask_rest(server.url) == 2


@pytest.mark.parametrize("is_removed", [False, True], ids=["too slow", "removed"])
def test_an_endless_load_is_stopped(tmp_path, is_removed):
    export_endless(tmp_path / "endless")
    publish(DIGITS / "1", (base := tmp_path / "digits") / "1")
    flags = "--file_system_poll_wait_seconds=0.1", f"--max_load_seconds={0 if is_removed else 6}"
    with serve("--model_name=digits", f"--model_base_path={base}", *flags) as server:
        eventually(lambda: not psutil.Process(server.process.pid).children())
        publish(tmp_path / "endless", base / "2")
        (loader,) = eventually(lambda: loaders(server))
        if is_removed:
            (base / "2").rename(tmp_path / "removed")
        else:
            fails(server, 2, "max_load_seconds")
        eventually(lambda: not loader.is_running())
        publish(DIGITS / "2", base / "3")
        eventually(lambda: serving(server) == {3})
