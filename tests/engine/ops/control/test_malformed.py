"""TF1 control flow that no session could run is refused at load, and names a node."""

import numpy as np
import pytest
import tensorflow as tf

from engine import LoadError
from engine.frontends.savedmodel.importer import Importer
from engine.protos import message_class
from tests.engine.ops.cases.frames import as_frames


def stored_loop():
    with tf.Graph().as_default() as graph, as_frames():
        limit = tf.cond(tf.constant(True), lambda: 3, lambda: 4)
        tf.while_loop(lambda i: i < limit, lambda i: [i + 1], [np.int32(0)])
    return message_class("tensorflow.GraphDef").FromString(graph.as_graph_def().SerializeToString())


@pytest.mark.parametrize(
    ("node", "source", "message"),
    [
        ("cond/Switch", "cond/switch_t", "depends on itself"),
        ("while/add", "cond/Merge", "'while/add' has inputs from different loops"),
        ("while/Switch", "while/Less", "not a well-formed while loop"),
        ("while/Exit", "while/Less/Enter", "'while/Exit' does not give a loop variable"),
    ],
)
def test_a_rewired_loop_is_refused(node, source, message):
    definition = stored_loop()
    next(each for each in definition.node if each.name == node).input[0] = source
    with pytest.raises(LoadError, match=message):
        Importer(message_class("tensorflow.MetaGraphDef")(graph_def=definition)).graph(
            [], ["while/Exit:0"], ["while/LoopCond"]
        )
