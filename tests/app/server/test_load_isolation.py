"""A load that dies takes only its own version."""

import signal

import psutil
import pytest
import tensorflow as tf

from tests.support.serving import DIGITS, eventually, serve
from tests.support.traffic import ask_rest, fails, publish, serving


def export_endless(directory):
    """Its initialiser never ends, so the test can choose how its load does."""
    tf1 = tf.compat.v1
    with tf.Graph().as_default(), tf1.Session() as session:
        x, total = tf1.placeholder("float32"), tf.Variable(0, dtype=tf.int64)
        session.run(total.initializer)
        (end,) = tf.while_loop(lambda i: i >= 0, lambda i: [i + 1], [total.read_value()])
        builder = tf1.saved_model.Builder(str(directory))
        signature = tf1.saved_model.predict_signature_def({"x": x}, {"y": x + 1})
        builder.add_meta_graph_and_variables(
            session, ["serve"], {"serving_default": signature}, main_op=total.assign(end).op
        )
        builder.save()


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
